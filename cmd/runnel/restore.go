package main

import (
	"context"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/stream"
)

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name:      "restore",
		Usage:     "make a data directory from a backup",
		ArgsUsage: "FILE",
		Description: "FILE may be - for standard input. The directory must be empty or absent. Every record\n" +
			"is checked, and a backup that is cut short or damaged leaves nothing behind.",
		Flags:  []cli.Flag{dataDirFlag()},
		Action: restore,
	}
}

func restore(c *cli.Context) error {
	in, err := openInput(c.Args().First())
	if err != nil {
		return err
	}
	defer in.close()
	unpacking, verifying := byteProgress(c, "unpacking", in.size), byteProgress(c, "verifying", unknownTotal)

	// Through a pipe, a signal fails the read, and the restore then clears up after itself.
	archive, feed := io.Pipe()
	defer context.AfterFunc(c.Context, func() { feed.CloseWithError(errInterrupted) })()
	go func() {
		_, err := io.Copy(feed, in)
		feed.CloseWithError(err)
	}()
	err = stream.Restore(unpacking.counting(archive), stream.Options{Dir: c.String("data-dir"), OnProgress: verifying.set})
	unpacking.clear()
	verifying.clear()
	if err == nil {
		note(c, "restored into %s", c.String("data-dir"))
	}
	return err
}
