package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v2"

	"github.com/runnel/runnel/stream"
)

// stampedVersion is set by the Makefile, through the linker.
var stampedVersion string

// version falls back on what `go install` records.
func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "(devel)" {
		return cmp.Or(stampedVersion, build.Main.Version, "devel")
	}
	return cmp.Or(stampedVersion, "devel")
}

type versionReport struct {
	Version  string `json:"version"`
	Format   int    `json:"format"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "print the version, and the newest stored format that it reads",
		Flags: []cli.Flag{jsonFlag()},
		Action: func(c *cli.Context) error {
			report := versionReport{version(), stream.FormatVersion, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			if c.Bool("json") {
				return printJSON(c.App.Writer, report)
			}
			_, err := fmt.Fprintf(c.App.Writer, "runnel %s (format %d, %s, %s)\n", report.Version, report.Format, report.Go, report.Platform)
			return err
		},
	}
}
