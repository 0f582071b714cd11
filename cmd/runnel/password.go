package main

import (
	"errors"
	"fmt"
	"os"
	"unicode/utf8"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

// readPassword reads a new password from standard input: an argument would show
// in the process list and the shell's history.
func readPassword(c *cli.Context) (password string, err error) {
	read := firstLine
	if descriptor := int(os.Stdin.Fd()); term.IsTerminal(descriptor) {
		state, err := term.GetState(descriptor)
		if err != nil {
			return "", err
		}
		// A signal abandons the read, which has turned the echo off.
		defer func() { _ = term.Restore(descriptor, state) }()
		read = askTwice
	}
	password, err = unlessCancelled(c.Context, func() (string, error) { return read(c) })
	switch {
	case err != nil:
		return "", err
	case password == "":
		return "", errors.New("the password is empty: type it, or send it on standard input")
	case !utf8.ValidString(password):
		return "", errors.New("the password is not UTF-8")
	}
	return password, nil
}

func firstLine(c *cli.Context) (string, error) {
	for first, err := range readLines(c.App.Reader) {
		return string(first.text), err
	}
	return "", nil
}

func askTwice(c *cli.Context) (string, error) {
	var answers [2]string
	for index, prompt := range []string{"New password: ", "Again: "} {
		fmt.Fprint(c.App.ErrWriter, prompt)
		typed, err := term.ReadPassword(int(os.Stdin.Fd()))
		fmt.Fprintln(c.App.ErrWriter)
		if err != nil {
			return "", err
		}
		answers[index] = string(typed)
	}
	if answers[0] != answers[1] {
		return "", errors.New("the two passwords differ")
	}
	return answers[0], nil
}
