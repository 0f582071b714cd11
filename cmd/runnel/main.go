// Command runnel runs a Runnel server, and works with one from a shell.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
)

// errInterrupted is the error of work that a signal left unfinished.
var errInterrupted = errors.New("interrupted")

func main() {
	ctx, interrupt := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		// The first signal asks the command to finish; a second ends the process.
		<-signals
		signal.Stop(signals)
		interrupt(errInterrupted)
	}()
	// A reader that goes away is then a failed write, which a command can tidy up after.
	signal.Ignore(syscall.SIGPIPE)

	forgetEmptyVariables()
	app := newApp()
	if err := app.RunContext(ctx, flagsFirst(app, os.Args)); err != nil {
		fmt.Fprintln(os.Stderr, "runnel:", printable(strings.ReplaceAll(err.Error(), "\n", "; ")))
		os.Exit(1)
	}
}

func newApp() *cli.App {
	app := &cli.App{
		Name:    "runnel",
		Usage:   "stream queues for AMQP 0-9-1 clients",
		Version: version(),
		Commands: []*cli.Command{
			serveCommand(),
			streamCommand(),
			policyCommand(),
			publishCommand(),
			tailCommand(),
			findCommand(),
			groupCommand(),
			cursorCommand(),
			eraseCommand(),
			scrubCommand(),
			exportCommand(),
			importCommand(),
			mirrorCommand(),
			userCommand(),
			vhostCommand(),
			definitionsCommand(),
			clusterCommand(),
			probeCommand(),
			backupCommand(),
			restoreCommand(),
			verifyCommand(),
			benchCommand(),
			completionCommand(),
			candidatesCommand(),
			versionCommand(),
		},
		HideHelpCommand: true, // flagsFirst reads "help" as --help
		Action:          refuseUnknownCommand,
		OnUsageError:    explainUsageError,
		ExitErrHandler:  func(*cli.Context, error) {}, // main prints the error, and exits
	}
	checkUsage(app.Commands)
	return app
}
