package main

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/urfave/cli/v2"
)

// The words that a flag of stream update takes in place of a value.
const (
	liftLimit     = "none"
	removeSetting = "inherit"
)

// streamSetting is a flag of stream update.
type streamSetting struct {
	flag, key, usage string
	// parse turns the flag's text into the value that is sent.
	parse func(text string) (any, error)
}

var streamSettings = []streamSetting{
	{"max-age", "max-age", "drop messages older than `INTERVAL`, such as 7D or 12h", leaveToServer},
	{"max-bytes", "max-length-bytes", "keep the newest messages that fit in `SIZE`, such as 500MB", parseSize},
	{"max-messages", "max-length", "keep the newest `N` messages", parseCount},
	{"dedupe-window", "dedupe-window", "drop a message whose ID was stored within `INTERVAL`", leaveToServer},
}

func leaveToServer(text string) (any, error) { return text, nil }

func parseSize(text string) (any, error) {
	var size byteSize
	err := size.Set(text)
	return int64(size), err
}

func parseCount(text string) (any, error) {
	var number count
	err := number.Set(text)
	return int64(number), err
}

func streamUpdateCommand() *cli.Command {
	var flags []cli.Flag
	for _, setting := range streamSettings {
		flags = append(flags, &cli.StringFlag{Name: setting.flag, Usage: setting.usage})
	}
	return &cli.Command{
		Name: "update", ArgsUsage: "NAME", Flags: withTargetFlags(flags...), Action: withAPI(updateStream),
		Usage: "give a stream settings of its own, which win over its policy and its arguments",
		Description: "In place of a value, " + liftLimit + " lifts the limit, and " + removeSetting + " removes the stream's own setting.\n" +
			"Settings that no flag names stay as they are. A lower limit drops messages at once.",
	}
}

func updateStream(c *cli.Context, a *api) error {
	changes := map[string]any{}
	for _, setting := range streamSettings {
		if !c.IsSet(setting.flag) {
			continue
		}
		value, err := setting.read(c.String(setting.flag))
		if err != nil {
			return err
		}
		changes[setting.key] = value
	}
	if len(changes) == 0 {
		return errors.New("there is nothing to change: give --max-age, --max-bytes, --max-messages or --dedupe-window")
	}
	return a.change(http.MethodPatch, route("streams", a.vhost, c.Args().First()), changes)
}

func (s streamSetting) read(text string) (value any, err error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case liftLimit:
		return liftLimit, nil
	case removeSetting:
		return nil, nil
	}
	value, err = s.parse(text)
	if err != nil {
		return nil, fmt.Errorf("invalid value %q for --%s: %w; or %s, or %s", text, s.flag, err, liftLimit, removeSetting)
	}
	return value, nil
}
