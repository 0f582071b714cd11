package main

import (
	"encoding/binary"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// deliveries reads a whole stream, less what depends on where it is stored.
func (s *testServer) deliveries(name string) (all []amqp091.Delivery) {
	s.t.Helper()
	channel := s.channel()
	must(s.t, channel.Qos(1000, 0, false))
	deliveries, err := channel.Consume(name, "test", false, false, false, false, amqp091.Table{"x-stream-offset": "first", "x-stream-until": "now"})
	must(s.t, err)
	for delivery := range deliveries {
		delete(delivery.Headers, "x-stream-offset")
		delivery.Acknowledger, delivery.Exchange = nil, ""
		all = append(all, delivery)
	}
	return all
}

func equalMessages[Value any](t *testing.T, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got:\n%#v\nwant:\n%#v", got, want)
	}
}

func TestExportThenImportKeepsEverything(t *testing.T) {
	s := startServer(t)
	for _, name := range []string{"source", "copy", "bystander"} {
		s.run("stream", "create", name)
	}
	channel := s.channel()
	must(t, channel.QueueBind("source", "#", "amq.topic", false, nil))
	must(t, channel.Confirm(false))
	for _, message := range []amqp091.Publishing{
		{},
		{Body: []byte("two\nlines <b>é</b>"), Headers: amqp091.Table{"CC": []any{"bystander"}, "x-delay": int32(3600_000)}},
		{
			Body: []byte{0, 0xff, 0xfe}, ContentType: "a/b", ContentEncoding: "gzip", DeliveryMode: 2, Priority: 7, CorrelationId: "\x00\xff", ReplyTo: "r",
			Expiration: "1000", MessageId: "m", Timestamp: time.Unix(1700000000, 0), Type: "t", UserId: "guest", AppId: "app",
			Headers: amqp091.Table{
				"int8": int8(-1), "uint8": uint8(2), "int16": int16(3), "uint16": uint16(4), "int32": int32(5), "uint32": uint32(6), "int64": int64(1<<62 + 1),
				"float32": float32(0.1), "float64": 2.0, "decimal": amqp091.Decimal{Scale: 2, Value: -1999}, "time": time.Unix(5, 0), "void": nil,
				"bytes": []byte("text"), "nested": amqp091.Table{"$int8": []any{true, "x", 1.5}},
			},
		},
	} {
		confirmation, err := channel.PublishWithDeferredConfirm("amq.topic", "orders.eu", false, false, message)
		must(t, err)
		equal(t, confirmation.Wait(), true)
	}

	s.run("export", "source", "source.jsonl")
	equal(t, s.run("tail", "source", "--json", "--until", "now"), s.read("source.jsonl"))
	s.run("import", "copy", "source.jsonl")
	original := s.deliveries("source")
	equal(t, len(original), 3)
	equalMessages(t, s.deliveries("copy"), original)
	equal(t, s.bodies("bystander"), "")
	if definitions := s.run("definitions", "export"); strings.Contains(definitions, "runnel.import") {
		t.Errorf("the import left its exchange:\n%s", definitions)
	}
}

func TestImportReadsFilesAsPeopleSaveThem(t *testing.T) {
	s := startServer(t)
	const clean = `{"payload":"één"}` + "\n" + `{"payload":"dHdv","payload_encoding":"base64"}` + "\n"
	utf16Text := func(order binary.AppendByteOrder) string {
		var text []byte
		for _, unit := range utf16.Encode([]rune("\uFEFF" + clean)) {
			text = order.AppendUint16(text, unit)
		}
		return string(text)
	}
	for name, text := range map[string]string{
		"byte-order mark": "\uFEFF" + clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines":     "\n" + strings.ReplaceAll(clean, "\n", " \n\t\r\n\n"),
		"no last newline": strings.TrimSpace(clean),
		"joined files":    "\uFEFF" + strings.Replace(clean, "\n", "\n\uFEFF", 1),
		"UTF-16LE":        utf16Text(binary.LittleEndian),
		"UTF-16BE":        utf16Text(binary.BigEndian),
	} {
		s.write("file", text)
		s.run("stream", "create", name)
		s.run("import", name, "file")
		equal(t, name+": "+s.bodies(name), name+": één\ntwo\n")
	}
}

func TestImportNamesABadLine(t *testing.T) {
	s := startServer(t)
	s.run("stream", "create", "room")
	const text = `{"payload":"one"}` + "\n\n" + `{"payload":"two"` + "\n" + `{"payload":"three"}`
	s.write("file", text)
	contains(t, s.refuses("line 3: ", "import", "room", "file"), "nothing was imported")
	equal(t, s.bodies("room"), "")

	// A pipe cannot be checked beforehand.
	contains(t, s.typing(text).refuses("line 3: ", "import", "room"), "confirmed 1 message, up to line 1")
	equal(t, s.bodies("room"), "one\n")

	foreign := s.typing(`{"payload":"two","properties":{"user_id":"ada"}}`)
	foreign.refuses("line 1: PRECONDITION_FAILED - user_id", "import", "room")
	foreign.run("import", "room", "--drop-user-id")
	equal(t, s.bodies("room"), "one\ntwo\n")
}

func TestImportKeepsHeadersFromActingAgain(t *testing.T) {
	s := startServer(t)
	s.run("stream", "create", "room")
	s.write("file", `{"payload":"delayed","properties":{"headers":{"x-delay-level":18,"x-stream-offset":7,"x-stream-timestamp":1}}}
{"payload":"sequenced","properties":{"headers":{"x-stream-producer":"p","x-stream-sequence":1}}}`)

	_, notes, code := s.try("import", "room", "file")
	equal(t, code, 0)
	contains(t, notes, "imported 2 messages", "delay header of 1 message", "--drop-sequences")
	s.run("import", "room", "file")
	s.run("import", "room", "file", "--drop-sequences")
	equal(t, s.bodies("room"), "delayed\nsequenced\n"+"delayed\n"+"delayed\nsequenced\n")
	equalMessages(t, s.deliveries("room")[0].Headers, amqp091.Table{})
}

func TestAFailedExportKeepsTheOldFile(t *testing.T) {
	s := startServer(t)
	s.fill("room", "one\n")
	s.write("file", "old")
	s.refuses("x-stream-filter-sql", "export", "room", "file", "--sql", "(")
	equal(t, s.read("file"), "old")
	equal(t, s.files(), "file runnel-data")
}

func TestExportFailsIfTheStreamGoes(t *testing.T) {
	s := startServer(t)
	s.run("stream", "create", "room")
	s.typing("one\n").run("publish", "room")
	export := s.start("export", "room", "--until", "2")
	equal(t, export.lines.Scan(), true)
	_, err := s.channel().QueueDelete("room", false, false, false)
	must(t, err)
	contains(t, export.exits(1), "no queue 'room'")
}

func TestExportToStandardOutputByNameAppends(t *testing.T) {
	s := startServer(t)
	s.fill("room", "new\n")
	s.write("all.jsonl", "earlier\n")
	file, err := os.OpenFile(s.path("all.jsonl"), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	command := s.command("export", "room", "/dev/stdout")
	command.Stdout = file
	must(t, errors.Join(command.Run(), file.Close()))
	contains(t, s.read("all.jsonl"), "earlier\n", "new")
}
