//go:build browser

package manage_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	client "github.com/rabbitmq/amqp091-go"
)

// tab is a tab of a headless Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T) tab {
	program, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("install Chromium, or name it in CHROMIUM: %v", err)
	}
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(program), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.WindowSize(1280, 900)}
	for _, name := range []string{"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync", "disable-dev-shm-usage"} {
		options = append(options, chromedp.Flag(name, true))
	}
	options = append(options, chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // as root it starts no other way
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	ctx, stopWaiting := context.WithTimeout(ctx, 3*patience)
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx)
		stopWaiting()
		closeTab()
		stopBrowser()
	})
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	check(b.t, chromedp.Do(b.ctx, steps...))
}

func (b tab) evaluate(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("(async () => String(await ("+expression+")))()", chromedp.EvalAwaitPromise))
	check(b.t, err)
	return value
}

// until waits for a change to the page that makes the condition true.
func (b tab) until(condition string) {
	b.t.Helper()
	shown := b.evaluate(fmt.Sprintf(`new Promise(end => {
		const look = () => (%s) && (observer.disconnect(), end('')), observer = new MutationObserver(look);
		observer.observe(document, {subtree: true, childList: true, attributes: true, characterData: true});
		setTimeout(() => end('the page has: ' + document.body.innerText), %d);
		look();
	})`, condition, (patience / 2).Milliseconds()))
	if shown != "" {
		b.t.Fatalf("never saw %s; %s", condition, shown)
	}
}

func (b tab) sees(phrases ...string) {
	b.t.Helper()
	for _, phrase := range phrases {
		b.until(fmt.Sprintf("document.body.innerText.includes(%q)", phrase))
	}
}

func (b tab) press(label string) {
	b.t.Helper()
	b.evaluate(fmt.Sprintf(`[...document.querySelectorAll('a, button')].find(each => each.textContent === %q && each.checkVisibility()).click()`, label))
}

func (b tab) fill(selector, value string) {
	b.t.Helper()
	b.evaluate(fmt.Sprintf(`Object.assign(document.querySelector(%q), {value: %q}).dispatchEvent(new Event('input'))`, selector, value))
}

func (b tab) logIn(user, password string) {
	b.t.Helper()
	b.sees("Log in")
	b.fill("[name=user]", user)
	b.fill("[name=password]", password)
	b.press("Log in")
}

func (b tab) search(field, value, want string) {
	b.t.Helper()
	b.evaluate(`document.querySelector('.search').reset()`)
	b.fill("[name="+field+"]", value)
	b.press("Search")
	b.sees(want)
}

func TestPage(t *testing.T) {
	const markup = `<img src=x onerror=alert(1)>/%`
	f := start(t)
	f.addStreams(10_000)
	f.want(201, "PUT /api/users/ada", `{"password": "пароль", "tags": "administrator"}`)
	f.want(201, "PUT /api/permissions/%2F/ada", `{"configure": "", "write": "", "read": ".*"}`)
	f.want(201, "PUT /api/queues/%2F/"+url.PathEscape(markup), streamBody)
	f.want(201, "PUT /api/streams/%2F/"+url.PathEscape(markup)+"/groups/"+url.PathEscape(markup), `{"offset": 0}`)
	channel := f.channel()
	for n := range 50 { // one a minute
		publish(t, channel, markup, client.Publishing{MessageId: fmt.Sprint("m", n), Body: []byte(markup), Headers: client.Table{
			"x-stream-keys": fmt.Sprint("order_", n), "x-stream-filter-value": fmt.Sprint("<i>", n/10), "n": n, markup: int64(math.MaxInt64),
		}})
		f.advance(time.Minute)
	}
	b := openTab(t)
	b.do(chromedp.Navigate(f.web.URL))
	b.evaluate(`(window.faults = [], ['error', 'unhandledrejection', 'securitypolicyviolation'].map(kind => addEventListener(kind, event => faults.push(event.message ?? kind))))`)
	noMarkup := func() { equal(t, b.evaluate(`document.querySelectorAll('main :is(img, i, td b)').length`), "0") }

	b.logIn("ada", "wrong")
	b.sees("wrong user name or password")
	b.logIn("ada", "пароль")
	b.sees("1–10 of 10,001", markup)
	noMarkup()
	b.until(`document.querySelector('polyline')`)
	publish(t, channel, "room-00000", filler(100, 1)...)
	b.until(`/Published [1-9]/.test(document.querySelector('.legend').textContent)`)

	b.press("Streams")
	b.sees("1–25 of 10,001", "7 d")
	b.press("Next")
	b.sees("26–50 of 10,001", "room-00048")
	b.fill("[type=search]", "09999")
	b.sees("1–1 of 1", "room-09999")

	b.press("Connections")
	b.sees("<b>guest")
	noMarkup()
	b.press("Groups")
	b.sees("Lag", markup)
	equal(t, b.evaluate(`document.querySelector('tbody tr').cells[6].textContent`), "50")
	noMarkup()

	b.press(markup)
	b.sees("Offsets 30 to 49")
	for _, step := range [][2]string{{"Older", "10 to 29"}, {"Older", "0 to 9"}, {"Newer", "10 to 29"}, {"Oldest", "0 to 19"}, {"Newest", "30 to 49"}} {
		b.press(step[0])
		b.sees("Offsets " + step[1])
	}
	b.do(chromedp.Click("summary"))
	b.sees("9223372036854775807")
	noMarkup()
	b.search("key", "order_4*", "Offsets 4 to 49")
	b.search("id", "m7", "Offsets 7 to 7")
	b.search("tags", "<i>1 || <i>2", "Offsets 10 to 29")
	b.search("sql", "n BETWEEN 3 AND 5", "Offsets 3 to 5")
	b.search("sql", "n >", "invalid parameter 'sql'")
	b.search("from", epoch.Add(15*time.Minute).Local().Format("2006-01-02T15:04"), "Offsets 15 to 34")
	b.search("to", epoch.Add(2*time.Minute).Local().Format("2006-01-02T15:04"), "Offsets 0 to 1")

	equal(t, b.evaluate(`faults`), "")
	equal(t, b.evaluate(`performance.getEntriesByType('resource').filter(each => !each.name.startsWith(origin)).length`), "0")
	f.want(204, "DELETE /api/users/ada")
	b.sees("Log in")
	equal(t, b.evaluate(`sessionStorage.length`), "0")

	// Another site cannot act, even if it knows the password.
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<!doctype html>")
	}))
	defer other.Close()
	b.do(chromedp.Navigate(other.URL))
	equal(t, b.evaluate(fmt.Sprintf(`fetch('%s/api/vhosts/planted', {method: 'PUT', headers: {Authorization: 'Basic ' + btoa('guest:guest')}})
		.then(() => 'sent', () => 'refused')`, f.web.URL)), "refused")
	f.want(404, "GET /api/vhosts/planted")
}
