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

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "print the version, and the newest stored format that it reads",
		Action: func(c *cli.Context) error {
			_, err := fmt.Fprintf(c.App.Writer, "runnel %s (format %d, %s, %s/%s)\n",
				version(), stream.FormatVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
