// Command chat is a terminal chat room, written only against amqp091-go as an
// example to copy.
//
//	go run ./cmd/chat -name ada lobby
//
// It shows a newcomer the last 50 messages, and anyone else all that they have
// missed, and goes live. Type /more for the page before, /delete to erase your
// last message, and /quit to leave. If the server restarts, it goes on with no gap and no repeat.
package main

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
)

func main() {
	url := flag.String("url", "", "the server's `URL`; by default $RUNNEL_URL, or else a server on this machine")
	httpURL := flag.String("http-url", "", "the server's HTTP `URL`, for /delete; by default its standard one")
	name := flag.String("name", cmp.Or(os.Getenv("USER"), "anonymous"), "your `NAME` in the room")
	flag.Parse()
	if flag.NArg() != 1 || flag.Arg(0) == "" {
		fmt.Fprintln(os.Stderr, "usage: chat [-url URL] [-http-url URL] [-name NAME] ROOM")
		os.Exit(2)
	}

	typed := make(chan string)
	go func() {
		defer close(typed)
		lines := bufio.NewScanner(os.Stdin)
		for lines.Scan() {
			typed <- lines.Text()
		}
		if err := lines.Err(); err != nil {
			fmt.Fprintln(os.Stderr, "chat: reading what you type:", err)
		}
	}()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second interrupt ends the process

	m := member{
		url:     cmp.Or(*url, os.Getenv("RUNNEL_URL"), "amqp://guest:guest@127.0.0.1:5672/"),
		room:    flag.Arg(0),
		name:    *name,
		httpURL: strings.TrimSuffix(*httpURL, "/"),
		screen:  os.Stdout,
	}
	if err := m.chat(ctx, typed); err != nil {
		fmt.Fprintln(os.Stderr, "chat:", err)
		os.Exit(1)
	}
}
