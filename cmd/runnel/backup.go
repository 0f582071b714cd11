package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
)

func backupCommand() *cli.Command {
	return &cli.Command{
		Name:      "backup",
		Usage:     "write a consistent tar of a running server",
		ArgsUsage: "FILE",
		Description: "Needs an administrator. FILE, or - for standard output, gets every message that was\n" +
			"confirmed before the backup began. A backup that fails leaves an older FILE as it was.",
		Flags:  withTargetFlags(),
		Action: withAPI(backup),
	}
}

func backup(c *cli.Context, a *api) error {
	file := c.Args().First()
	if isStandard(file) && isTerminal(c.App.Writer) {
		return errors.New("a backup is not for a terminal: name a file, or redirect the output")
	}
	bar := byteProgress(c, "backing up", unknownTotal)
	err := writeFile(c, file, func(w io.Writer) error {
		if !isStandard(file) {
			w = keepingRoom(w)
		}
		archive, err := a.open(http.MethodGet, route("backup"), nil)
		if err != nil {
			return err
		}
		defer func() { _ = archive.Close() }()
		// A server that fails part-way breaks the connection, so a clean end is a whole archive.
		_, err = io.Copy(w, bar.counting(archive))
		if _, isFull := errors.AsType[volumeFullError](err); isFull {
			return err
		}
		if err != nil {
			return fmt.Errorf("the backup did not finish (the server's log may say why): %w", cmp.Or(context.Cause(c.Context), err))
		}
		return nil
	})
	bar.clear()
	if err == nil && !isStandard(file) {
		note(c, "wrote %s to %s", humanize.IBytes(uint64(bar.done)), file)
	}
	return err
}
