//go:build browser

package manage_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const markup = `<img src=x onerror=alert(1)>/%`

// TestPage runs its parts one at a time in one browser, as only the tab in front polls.
func TestPage(t *testing.T) {
	browser := startBrowser(t)
	for _, part := range []struct {
		name string
		run  func(*testing.T, context.Context)
	}{
		{"Login", testLogin}, {"Lists", testLists}, {"Refresh", testRefresh}, {"Rights", testRights},
		{"Search", testSearch}, {"Message", testMessage}, {"Erase", testErase},
		{"Streams", testStreams}, {"Queues", testQueues}, {"Groups", testGroupActions}, {"Exchanges", testExchanges}, {"Settings", testSettings},
		{"Outage", testOutage}, {"LowDisk", testLowDisk}, {"Damage", testDamage}, {"Cluster", testCluster},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(t, browser) })
	}
}

// page logs the fixture's user in at an address.
func (f fixture) page(t *testing.T, browser context.Context, address string) *tab {
	b := openTab(t, browser, f.server.Handler(), address)
	b.logIn(f.user, f.password)
	b.sees("Log out")
	return b
}

func testLogin(t *testing.T, browser context.Context) {
	f, _ := startWithStream(t)
	f.want(201, "PUT /api/users/ada", `{"password": "пароль", "tags": "management"}`)
	b := openTab(t, browser, f.server.Handler(), "#/streams/%2F/log")
	b.until(`document.activeElement.name === 'user' && document.title === 'Log in · Runnel'`)
	b.do(chromedp.KeyEvent("guest" + kb.Tab + "wrong" + kb.Enter))
	b.sees("wrong user name or password")
	b.fits("login")
	b.logIn("guest", "guest")
	b.until(`document.title === 'log · Runnel'`)
	b.press("Log out")
	b.logIn("ada", "пароль")
	b.until(`document.title === 'Overview · Runnel'`)
	f.want(204, "DELETE /api/users/ada")
	b.sees("Log in")
	equal(t, b.evaluate(`sessionStorage.length`), "0")
	b.isSound()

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

func testLists(t *testing.T, browser context.Context) {
	f := start(t)
	f.addStreams(10_000)
	f.want(201, "PUT /api/queues/%2F/"+url.PathEscape(markup), streamBody)
	f.want(201, "PUT /api/queues/%2F/mail", `{}`)
	f.want(201, "PUT /api/streams/%2F/"+url.PathEscape(markup)+"/groups/"+url.PathEscape(markup), `{"offset": 0}`)
	f.want(201, "PUT /api/streams/%2F/room-00007/groups/billing", `{"offset": 0}`)
	channel := f.channel()
	publish(t, channel, markup, filler(50, 1)...)
	_, err := channel.Consume("mail", "", false, false, false, false, nil)
	check(t, err)
	b := f.page(t, browser, "")
	b.sees("1–10 of 10,001", markup, "and 1 queue ", "1 consumer ")
	b.fits("overview")
	equal(t, b.evaluate(`import('./page/format.js').then(({bytes}) => [0, 1023, 1024, 2 ** 20 - 1].map(bytes))`), "0 B,1023 B,1 KiB,1 MiB")

	b.press("Streams")
	b.sees("1–25 of 10,001", "7 d")
	b.press("Next")
	b.sees("26–50 of 10,001", "room-00048")
	b.reload()
	b.sees("26–50 of 10,001")
	b.fill("search", " 09999 ")
	b.sees("1–1 of 1")
	b.fits("streams")
	b.press("room-09999")
	b.sees("stream in /")
	b.evaluate(`history.back()`)
	b.sees("1–1 of 1", "room-09999", "New stream")

	b.press("Queues")
	b.sees("mail", "1–1 of 1")
	b.fits("queues")
	// A menu gives a press and a choice, but no release. The timer that would end the press is left out.
	b.evaluate(`(select => {
		const {setTimeout} = window;
		window.setTimeout = () => {};
		select.dispatchEvent(new Event('pointerdown', {bubbles: true}));
		window.setTimeout = setTimeout;
		select.value = 'stream';
		select.dispatchEvent(new Event('change', {bubbles: true}));
	})(all('select')[0])`)
	b.sees("of 10,001")

	b.press("Groups")
	b.sees("1–2 of 2", markup)
	equal(t, b.evaluate(`document.querySelector('td[data-title=Lag]').textContent`), "50")
	b.fits("groups")
	b.fill("search", "room-00007")
	b.sees("1–1 of 1", "billing")

	f.addUser("ada", "", "", "", "").channel()
	b.press("Connections")
	b.sees("<b>guest", "<b>ada")
	b.fits("connections")
	b.press("Age")
	b.until(`all('[aria-sort=descending]').length === 1 && /<b>guest.*<b>ada/.test(shown())`)
	b.press("Age")
	b.until(`all('[aria-sort=ascending]').length === 1 && /<b>ada.*<b>guest/.test(shown())`)
	b.fill("search", "<b>ada")
	b.sees("1–1 of 1")
	b.press("Close")
	b.sees("of the client <b>ada, which ada opened, with 1 channel.")
	b.confirm("Close", "Closed the connection")
	b.sees("Nothing matches the filter.")

	long := strings.Repeat("long", 25)
	f.addUser(long, "", "", "", "").channel()
	b.fill("search", "")
	b.sees(long)
	b.fits("long-names")
}

func testRefresh(t *testing.T, browser context.Context) {
	f, channel := startWithStream(t)
	f.want(201, "PUT /api/queues/%2F/busy", streamBody)
	publish(t, channel, "log", filler(1, 1)...)
	b := f.page(t, browser, "")
	b.until(`/log.*busy/.test(shown())`)
	b.evaluate(`control('busy').focus()`)
	publish(t, channel, "busy", filler(100, 1)...)
	b.until(`/busy.*log/.test(shown())`)
	b.do(chromedp.KeyEvent(kb.Enter))
	b.sees("stream in /", "Published")
	// The rate shows only until the next refresh, so the watch for it begins first.
	b.evaluate(`new MutationObserver(() => window.sawRate ||= /Published [1-9]/.test(shown()))
		.observe(document, {subtree: true, childList: true, attributes: true, characterData: true})`)
	publish(t, channel, "busy", filler(100, 1)...)
	b.until(`window.sawRate`)

	// A refresh between the press and the release leaves the click whole.
	b.visit("#/streams")
	b.sees("busy / for ever 200")
	corner := decode[struct{ X, Y float64 }](t, b.evaluate(`JSON.stringify(control('busy').getBoundingClientRect())`))
	b.do(chromedp.MouseEvent("mousePressed", corner.X+4, corner.Y+4, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	publish(t, channel, "busy", filler(100, 1)...)
	b.sees("busy / for ever 300")
	b.do(chromedp.MouseEvent("mouseReleased", corner.X+4, corner.Y+4, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	b.sees("busy stream in /", "Messages 300")

	f.want(204, "DELETE /api/queues/%2F/busy")
	b.sees("This stream does not exist.")
	equal(t, b.evaluate(`all('.tile, svg, main button').length`), "0")
	b.isSound()
}

func testRights(t *testing.T, browser context.Context) {
	f, _ := startWithStream(t)
	f.want(201, "PUT /api/queues/%2F/secret", streamBody)
	f.want(201, "PUT /api/policies/%2F/none", policyBody)
	f.addUser("bob", "management", "^secret$", "", "")
	b := f.addUser("ada", "monitoring", "^$", "", `^(?!secret)`).page(t, browser, "")
	equal(t, b.evaluate(`control('Users')`), "undefined")
	for _, view := range []struct{ address, phrase, buttons string }{
		{"#/streams/%2F/log", "The default exchange", "New group"},
		{"#/streams/%2F/secret", "no permission to read", ""},
		{"#/streams", "secret", ""},
		{"#/policies", "^none$", ""},
		{"#/connections", "<b>guest", ""},
		{"#/cluster", "a single server", ""},
		{"#/users", "Largest streams", ""},
	} {
		b.visit(view.address)
		b.sees(view.phrase)
		equal(t, b.buttons(), view.buttons)
	}
	b.press("Log out")
	b.logIn("bob", "secret")
	b.press("secret")
	b.sees("no permission to read")
	equal(t, b.buttons(), "Change,Delete")
	b.isSound()
}
