//go:build clients && unix

package main

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/golang-jwt/jwt/v5"

	"github.com/runnel/runnel/cmd/internal/porttest"
)

func TestClientsConnectionManagerLosesNothingAcrossKills(t *testing.T) {
	program := clientProgram{name: "amqp-connection-manager", probe: []string{"node", "-e", "require('amqp-connection-manager')"}}
	program.requireInstalled(t)
	server := newShell(t).serve("--amqp-addr", porttest.Reserve(t))
	printed := runClient(t, []string{"node", "connection_manager.js"}, "AMQP_URL="+server.url("guest:guest"), func(line string) {
		if line == "ready to be killed" {
			server.kill()
			server = server.serve("--amqp-addr", server.addresses["amqp"])
		}
	})
	equal(t, printed, strings.Repeat("ready to be killed; ", 3)+"ok")
}

// chatSite is the back end of testdata/clients/browser_chat. It serves the page, and signs tokens.
type chatSite struct {
	*httptest.Server
	key ed25519.PrivateKey

	mu        sync.Mutex
	socketURL string
	// expiries are those of the users whose tokens do not last an hour.
	expiries map[string]time.Time
}

func newChatSite(t *testing.T, s shell) *chatSite {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	encoded, err := x509.MarshalPKIXPublicKey(public)
	must(t, err)
	s.write("issuer.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: encoded})))

	site := &chatSite{key: private, expiries: map[string]time.Time{}}
	routes := http.NewServeMux()
	routes.Handle("/", http.FileServer(http.Dir(filepath.Join(clientsDirectory, "browser_chat"))))
	routes.Handle("/amqp-websocket-client.mjs", http.FileServer(http.Dir(filepath.Join(nodeModules(), "@cloudamqp", "amqp-client", "dist"))))
	routes.HandleFunc("/login", site.login)
	site.Server = httptest.NewServer(routes)
	t.Cleanup(site.Close)
	return site
}

func (s *chatSite) login(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	user := r.URL.Query().Get("user")
	token, err := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{
		"sub": user, "aud": "chat", "exp": cmp.Or(s.expiries[user], time.Now().Add(time.Hour)).Unix(),
		"scope": "chat.read:%2F/room.lobby chat.write:%2F/amq.default/room.lobby",
	}).SignedString(s.key)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(w).Encode(map[string]string{"url": s.socketURL, "user": user, "token": token})
}

func (s *chatSite) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

// chatTab is one member's tab.
type chatTab struct {
	t   *testing.T
	ctx context.Context
}

func (s *chatSite) open(browser context.Context, t *testing.T, user string) chatTab {
	ctx, closeTab := chromedp.NewContext(browser)
	t.Cleanup(closeTab)
	must(t, chromedp.Do(ctx, chromedp.Navigate(s.URL+"/?user="+user)))
	return chatTab{t, ctx}
}

func (c chatTab) evaluate(expression string) string {
	c.t.Helper()
	value, err := chromedp.Run(c.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	must(c.t, err)
	return value
}

// await polls, so that it needs no timers in a tab that is in the background.
func (c chatTab) await(expression string, wanted func(string) bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience / 3); !wanted(c.evaluate(expression)); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("the page stayed at:\n%s", c.evaluate("document.body.innerText"))
		}
	}
}

func (c chatTab) awaitStatus(part string) {
	c.t.Helper()
	c.await("document.getElementById('status').textContent", func(status string) bool { return strings.Contains(status, part) })
}

func (c chatTab) awaitLines(lines []string) {
	c.t.Helper()
	c.await("[...document.querySelectorAll('li')].map(item => item.textContent).join('|')", func(shown string) bool { return shown == strings.Join(lines, "|") })
}

func (c chatTab) say(text string) {
	c.evaluate(fmt.Sprintf("(document.getElementById('text').value = %q, document.getElementById('say').requestSubmit())", text))
}

func startBrowser(t *testing.T) context.Context {
	program := cmp.Or(os.Getenv("CHROMIUM"), "chromium")
	clientProgram{name: "Chromium", probe: []string{program, "--version"}}.requireInstalled(t)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	browser, closeBrowser := chromedp.NewContext(allocator)
	t.Cleanup(func() {
		_ = chromedp.Cancel(browser)
		closeBrowser()
		stop()
	})
	must(t, chromedp.Do(browser))
	return browser
}

func TestClientsChatInABrowser(t *testing.T) {
	clientProgram{name: "@cloudamqp/amqp-client", probe: []string{"node", "-e", "require('@cloudamqp/amqp-client')"}}.requireInstalled(t)
	browser, s := startBrowser(t), newShell(t)
	site := newChatSite(t, s)
	s = s.with("RUNNEL_JWT_AUDIENCE=chat", "RUNNEL_JWT_KEY=issuer.pem", "RUNNEL_ALLOW_ORIGIN="+site.URL)
	server := s.serve("--ws-addr", porttest.Reserve(t))
	site.change(func() { site.socketURL = "ws://" + server.addresses["ws"] })
	server.run("stream", "create", "room.lobby", "--dedupe-window", "10m")

	ada := site.open(browser, t, "ada")
	var lines []string
	say := func(tab chatTab, user, text string) {
		tab.say(text)
		lines = append(lines, user+": "+text)
	}
	ada.awaitStatus("online")
	for number := range 45 {
		say(ada, "ada", fmt.Sprint("<b>", number))
	}
	ada.awaitLines(lines)

	bob := site.open(browser, t, "bob")
	bob.awaitLines(lines[25:])
	for _, first := range []int{5, 0} {
		bob.evaluate("document.getElementById('earlier').click()")
		bob.awaitLines(lines[first:])
	}
	say(bob, "bob", "hello")
	ada.awaitLines(lines)

	// Bob's next token is his last for now, so he is put out when it expires.
	server.stop(syscall.SIGTERM)
	ada.awaitStatus("offline")
	say(ada, "ada", "typed while the server was away")
	site.change(func() { site.expiries["bob"] = time.Now().Add(4 * time.Second) })
	s.serve("--ws-addr", server.addresses["ws"])
	ada.awaitLines(lines)
	bob.awaitStatus("Login was refused")

	for number := range 30 {
		say(ada, "ada", fmt.Sprint("missed ", number))
	}
	ada.awaitLines(lines)
	equal(t, bob.evaluate("document.body.innerText.includes('missed')"), "false")
	site.change(func() { delete(site.expiries, "bob") })
	bob.awaitLines(lines)
}
