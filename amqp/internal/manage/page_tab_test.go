//go:build browser

package manage_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
)

const wide, narrow = 1280, 390 // pixels

// startBrowser returns the context of a headless Chromium, in which each test opens a tab.
func startBrowser(t *testing.T) context.Context {
	program, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("install Chromium, or name it in CHROMIUM: %v", err)
	}
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(program), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun}
	for _, name := range []string{"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync", "disable-dev-shm-usage"} {
		options = append(options, chromedp.Flag(name, true))
	}
	options = append(options, chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // as root it starts no other way
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx)
		closeTab()
		stopBrowser()
	})
	check(t, chromedp.Do(ctx))
	return ctx
}

// tab shows the page, which it reaches through a proxy that a test can break.
type tab struct {
	t   *testing.T
	ctx context.Context
	url string

	mu sync.Mutex
	// obstacle, if set, answers in place of the server.
	obstacle http.HandlerFunc
}

// tabHelpers are what the tab's methods call in the page. While a dialog is open, only it can be reached.
const tabHelpers = `(() => {
	window.faults = [];
	for (const kind of ['error', 'unhandledrejection', 'securitypolicyviolation']) {
		addEventListener(kind, event => faults.push(event.message ?? event.reason ?? kind));
	}
	window.all = selector => [...(document.querySelector('dialog[open]') ?? document).querySelectorAll(selector)].filter(each => each.checkVisibility());
	window.control = label => all('a, button').find(each => each.textContent === label && !each.disabled);
	window.shown = () => document.body.innerText.replace(/\s+/g, ' ');
})()`

func openTab(t *testing.T, browser context.Context, server http.Handler, address string) *tab {
	b := &tab{t: t}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.mu.Lock()
		obstacle := b.obstacle
		b.mu.Unlock()
		if obstacle != nil {
			obstacle(w, r)
			return
		}
		server.ServeHTTP(w, r)
	}))
	ctx, closeTab := chromedp.NewContext(browser)
	ctx, stopWaiting := context.WithTimeout(ctx, 5*patience)
	b.ctx, b.url = ctx, proxy.URL
	t.Cleanup(func() {
		closeTab()
		stopWaiting()
		proxy.CloseClientConnections()
		proxy.Close()
	})
	b.do(chromedp.EmulateViewport(wide, 900), chromedp.Navigate(b.url+"/"+address))
	b.evaluate(tabHelpers)
	return b
}

func (b *tab) obstruct(obstacle http.HandlerFunc) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.obstacle = obstacle
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	check(b.t, chromedp.Do(b.ctx, steps...))
}

func (b *tab) evaluate(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("(async () => String(await ("+expression+")))()", chromedp.EvalAwaitPromise))
	check(b.t, err)
	return value
}

// until waits for a change to the page that makes the condition true.
func (b *tab) until(condition string) {
	b.t.Helper()
	page := b.evaluate(fmt.Sprintf(`new Promise(end => {
		const look = () => (%s) && (observer.disconnect(), end('')), observer = new MutationObserver(look);
		observer.observe(document, {subtree: true, childList: true, attributes: true, characterData: true});
		setTimeout(() => end('the faults are [' + faults + '], and the page has: ' + shown()), %d);
		look();
	})`, condition, (patience / 2).Milliseconds()))
	if page != "" {
		b.t.Fatalf("never saw %s; %.1500s", condition, page)
	}
}

// sees takes each run of white space for one space.
func (b *tab) sees(phrases ...string) {
	b.t.Helper()
	for _, phrase := range phrases {
		b.until(fmt.Sprintf("shown().includes(%q)", phrase))
	}
}

func (b *tab) lacks(phrase string) {
	b.t.Helper()
	b.until(fmt.Sprintf("!shown().includes(%q)", phrase))
}

func (b *tab) press(labels ...string) {
	b.t.Helper()
	for _, label := range labels {
		b.until(fmt.Sprintf(`(found => found && (setTimeout(() => found.click()), true))(control(%q))`, label))
		b.evaluate(`new Promise(end => setTimeout(end))`)
	}
}

// fill takes pairs of a field's name and its value. A box is ticked by any value but "".
func (b *tab) fill(pairs ...string) {
	b.t.Helper()
	for index := 0; index < len(pairs); index += 2 {
		field := fmt.Sprintf(`all('[name="%[1]s"], [type="%[1]s"]')[0]`, pairs[index])
		b.until(field)
		b.evaluate(fmt.Sprintf(`(field => {
			field[field.type === 'checkbox' ? 'checked' : 'value'] = %q;
			for (const kind of ['input', 'change']) field.dispatchEvent(new Event(kind, {bubbles: true}));
		})(%s)`, pairs[index+1], field))
	}
}

// confirm presses a dialog's button, and waits for the outcome.
func (b *tab) confirm(label, outcome string) {
	b.t.Helper()
	b.until(`document.querySelector('dialog[open]')`)
	b.press(label)
	b.sees(outcome)
	b.until(`!document.querySelector('dialog')`)
}

func (b *tab) logIn(user, password string) {
	b.t.Helper()
	b.fill("user", user, "password", password)
	b.press("Log in")
}

// visit returns once the view has been replaced.
func (b *tab) visit(address string) {
	b.t.Helper()
	b.evaluate(fmt.Sprintf(`new Promise(end => {
		addEventListener('hashchange', end, {once: true});
		if (location.hash === %[1]q) end();
		location.hash = %[1]q;
	})`, address))
}

func (b *tab) reload() {
	b.t.Helper()
	b.isSound()
	b.do(chromedp.Reload())
	b.evaluate(tabHelpers)
}

// buttons lists those of the view that make changes.
func (b *tab) buttons() string {
	b.t.Helper()
	return b.evaluate(`all('main button:not(th *, .search *, .paging *, footer *)').map(each => each.textContent)`)
}

// isSound wants no error in a script, no markup made from a user's text, and no outside request.
func (b *tab) isSound() {
	b.t.Helper()
	equal(b.t, b.evaluate(`faults`), "")
	equal(b.t, b.evaluate(`document.querySelectorAll(':is(main, dialog) :is(img, i, td b)').length`), "0")
	equal(b.t, b.evaluate(`performance.getEntriesByType('resource').filter(each => !each.name.startsWith(origin)).length`), "0")
}

// fits wants nothing off the screen, wide or narrow. If PAGE_PICTURES names a directory, it saves both pictures there.
func (b *tab) fits(name string) {
	b.t.Helper()
	b.lacks("Loading…")
	b.isSound()
	for _, width := range []int64{narrow, wide} {
		b.do(chromedp.EmulateViewport(width, 900))
		outside := b.evaluate(`all('a, button, td, dd, .tile, summary > *').filter(each => each.getBoundingClientRect().right > innerWidth).map(each => each.textContent)`)
		if outside != "" {
			b.t.Errorf("at %d px, %s has this off the screen: %.300s", width, name, outside)
		}
		if directory := os.Getenv("PAGE_PICTURES"); directory != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			check(b.t, err)
			check(b.t, os.WriteFile(filepath.Join(directory, fmt.Sprintf("%s-%d.png", name, width)), picture, 0o600))
		}
	}
}
