//go:build browser

package manage_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	client "github.com/rabbitmq/amqp091-go"
)

// startWithOrders has the stream log, with 50 messages that arrived a minute apart.
func startWithOrders(t *testing.T) (fixture, *client.Channel) {
	f, channel := startWithStream(t)
	for n := range 50 {
		publish(t, channel, "log", client.Publishing{MessageId: fmt.Sprint("m", n), Body: []byte(markup), Headers: client.Table{
			"x-stream-keys": fmt.Sprintf("order_%d shop", n), "x-stream-filter-value": fmt.Sprint("<i>", n/10), "n": n,
		}})
		f.advance(time.Minute)
	}
	return f, channel
}

func minute(n int) string {
	return epoch.Add(time.Duration(n) * time.Minute).Local().Format("2006-01-02T15:04")
}

func (b *tab) search(want string, pairs ...string) {
	b.t.Helper()
	b.until(`document.querySelector('.search')`)
	b.evaluate(`document.querySelector('.search').reset()`)
	b.fill(pairs...)
	b.press("Search")
	b.sees(want)
}

func testSearch(t *testing.T, browser context.Context) {
	f, _ := startWithOrders(t)
	b := f.page(t, browser, "#/streams/%2F/log")
	b.sees("Offsets 30 to 49")
	for _, step := range [][2]string{{"Older", "10 to 29"}, {"Older", "0 to 9"}, {"Newer", "10 to 29"}, {"Oldest", "0 to 19"}, {"Newest", "30 to 49"}} {
		b.press(step[0])
		b.sees("Offsets " + step[1])
	}
	b.search("Offsets 4 to 49", "key", "order_4*")
	b.search("Offset 8", "key", " order_8 ")
	b.search("Offset 9", "key", "order_9 shop")
	b.search("Offset 7", "id", "m7")
	b.search("Offsets 10 to 29", "tags", "<i>1 || <i>2")
	b.search("Offsets 15 to 34", "from", minute(15))
	b.search("Offsets 0 to 1", "to", minute(2))
	b.search("Offsets 12 to 31", "offset", "12")
	b.until(`document.querySelector('details[open]')?.dataset.offset === '12'`)
	b.search("Invalid parameter 'sql'", "sql", "n >")
	b.lacks("No messages")
	b.search("Offsets 3 to 5", "sql", "n BETWEEN 3 AND 5")
	b.lacks("Invalid parameter")

	b.fill("sql", "n < 25")
	b.press("Newest")
	b.sees("Offsets 5 to 24")
	b.fill("sql", "n > 25")
	b.press("Oldest")
	b.sees("Offsets 26 to 45")
	b.reload()
	b.sees("Offsets 26 to 45")
	b.evaluate(`history.back()`)
	b.sees("Offsets 5 to 24")
	equal(t, b.evaluate(`all('[name=sql]')[0].value`), "n < 25")

	// A link may spell a time otherwise than the form does.
	b.visit("#/streams/%2F/log?from=2025-01-31T08:10:00Z")
	b.sees("Offsets 10 to 29")
	b.press("Newer")
	b.sees("Offsets 30 to 49")
	b.isSound()
}

func testMessage(t *testing.T, browser context.Context) {
	f, channel := startWithStream(t)
	publish(t, channel, "log",
		client.Publishing{ContentType: "application/json", Body: []byte(`{"id":9223372036854775807,"lines":[{"note":"a, \"b\": {}"}],"none":[]}`), Headers: client.Table{
			"count": 120, "digits": "120", "padded": " a  b ", markup: int64(math.MaxInt64), "sent": epoch,
		}},
		client.Publishing{Body: []byte("\x00\x01ab")},
		client.Publishing{Body: []byte(strings.Repeat("word ", 200_000) + "the end")},
		client.Publishing{Body: []byte(strings.Repeat("\xff", 100_000))})
	b := f.page(t, browser, "#/streams/%2F/log")
	toggle := func(offset int) {
		b.until(fmt.Sprintf(`document.querySelector('[data-offset="%d"]')`, offset))
		b.evaluate(fmt.Sprintf(`document.querySelector('[data-offset="%d"] summary').click()`, offset))
	}
	toggle(2)
	b.until(`document.querySelector('pre')?.textContent.length === 1_000_007`)
	b.evaluate(`document.querySelector('details[open]').remove()`) // which keeps the page quick to read
	toggle(3)
	b.sees("This is the first 64 KiB of 97.7 KiB.")
	b.evaluate(`(URL.createObjectURL = blob => (blob.bytes().then(data => document.title = data.filter(byte => byte === 255).length), 'about:blank'),
		HTMLAnchorElement.prototype.click = () => {})`)
	b.press("Download")
	b.until(`document.title === '100000'`)
	toggle(3)
	toggle(1)
	b.sees("00000000 00 01 61 62 ..ab")
	toggle(0)
	b.sees(`content_type "application/json" Headers`, "count 120 integer", `digits "120" text`, markup+" 9223372036854775807", "1738310400 timestamp")
	contains(t, b.evaluate(`document.body.innerText`), `" a  b "`,
		"{\n  \"id\": 9223372036854775807,\n  \"lines\": [\n    {\n      \"note\": \"a, \\\"b\\\": {}\"\n    }\n  ],\n  \"none\": []\n}")
	b.fits("stream")

	b.do(chromedp.EmulateViewport(narrow, 900))
	b.evaluate(`all('.messages .offset')[0].textContent = '1099511627776'`)
	equal(t, b.evaluate(`all('summary:first-child > :not(.preview)').filter(each => each.scrollWidth <= each.clientWidth).length`), "9")
}

func testErase(t *testing.T, browser context.Context) {
	f, channel := startWithOrders(t)
	b := f.page(t, browser, "#/streams/%2F/log")
	b.sees("Offsets 30 to 49")
	b.lacks("Erase what was found")
	b.search("Offsets 4 to 49", "key", "order_4*")
	b.fill("key", "order_7") // which is never searched for
	b.press("Erase what was found")
	b.sees("This erases 11 messages", "11 from log", "on all of its pages: Key order_4* Copies")
	b.fits("erase")
	f.shows("/api/streams/%2F/log", `{"messages": 50}`)
	publish(t, channel, "log", client.Publishing{Headers: client.Table{"x-stream-keys": "order_400"}})
	b.confirm("Erase", "Erased 11 messages.")
	b.sees("Offset 50") // it came after the count

	b.search("Offsets 10 to 12", "from", minute(10), "to", minute(13))
	b.press("Erase what was found")
	b.sees("From time " + strings.Replace(minute(10), "T", " ", 1))
	b.confirm("Erase", "Erased 3 messages.")
	b.search("Offsets 20 to 39", "offset", "20")
	b.press("Erase this message")
	b.confirm("Erase", "Erased 1 message.")
	b.sees("Offsets 21 to 50")
	f.shows("/api/streams/%2F/log", `{"messages": 36}`)
	b.isSound()
}
