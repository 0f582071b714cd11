package broker

import (
	"bytes"
	"errors"

	"github.com/runnel/runnel/amqp/internal/argument"
	"github.com/runnel/runnel/amqp/internal/memory"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// But for storedArguments and loadSettings, the callers of what is in this file hold Queue.mu.

// storedArguments are those that gave the group's settings. They are empty if a
// program has stored something else there through the store's own API.
func (g *group) storedArguments() wire.Table {
	arguments, err := wire.DecodeTable(bytes.Clone(g.stored.Settings()))
	if err != nil {
		return wire.Table{}
	}
	return arguments
}

// currentSettings returns the settings that the group has, even if nobody has joined it since it was loaded.
func (g *group) currentSettings() *argument.Group {
	if g.settings != nil {
		return g.settings
	}
	now := g.queue.vhost.broker.store.Now()
	settings, err := argument.ParseGroup(g.stored.Name(), g.storedArguments(), now)
	if err != nil {
		settings, _ = argument.ParseGroup(g.stored.Name(), nil, now) // the defaults
	}
	return settings
}

// loadSettings applies the stored settings of a group that nobody has joined since it was loaded.
func (g *group) loadSettings() error {
	g.queue.mu.Lock()
	defer g.queue.mu.Unlock()
	if g.settings != nil {
		return nil
	}
	return g.applySettings(g.currentSettings())
}

// chooseSettings returns the settings that hold once a member who gives these has joined.
func (g *group) chooseSettings(reading argument.Reading, isNew bool) (_ *argument.Group, err error) {
	given, current := reading.Group, g.currentSettings()
	if reading.Amends {
		given, err = current.Amend(given, g.queue.vhost.broker.store.Now())
		if err != nil {
			return nil, err
		}
	}
	members, _ := g.counts()
	switch {
	case given.Version < 0 && isNew:
		given.Version = 0
		return given, nil
	case given.Version < current.Version:
		return current, nil
	case members == 0:
		return given, nil
	case given.Version == current.Version:
		if name, description, differs := current.Meanings.Difference(given.Meanings); differs {
			return nil, refusal.Invalid.Errorf("inequivalent arg '%s': %s; give what the connected members of group '%s' gave", name, description, current.Name)
		}
		return current, nil
	}
	if name, description, differs := current.Sharing().Difference(given.Sharing()); differs {
		return nil, refusal.Invalid.Errorf("inequivalent arg '%s': %s; a new version may change it only while group '%s' has no members", name, description, current.Name)
	}
	return given, nil
}

// changeSettings is applySettings for those that a member brings.
func (g *group) changeSettings(settings *argument.Group) error {
	q := g.queue
	cost := memory.GroupCost(settings.Arguments)
	if err := q.vhost.checkRoom(cost - g.cost); err != nil {
		return err
	}
	g.setCost(cost)
	changed := !bytes.Equal(g.stored.Settings(), settings.Arguments.Encode())
	if changed && !g.unjoined {
		q.vhost.broker.logger.Info("a group's filters or settings have changed", "vhost", q.vhost.name, "stream", q.Name,
			"group", settings.Name, "from", g.storedArguments(), "to", settings.Arguments)
	}
	g.unjoined = false
	if err := g.applySettings(settings); err != nil || !changed {
		return err
	}
	// They must outlast a crash from consume-ok on, or an outdated member could then bring back its own.
	var c change
	c.batch.SaveGroup(g.stored)
	return q.vhost.broker.commit(&c)
}

// applySettings makes settings hold for all that has not been delivered yet.
func (g *group) applySettings(settings *argument.Group) error {
	options := stream.GroupOptions{Settings: settings.Arguments.Encode(), Selection: g.queue.selection(settings.Filter), PauseForRetries: settings.SingleActive}
	if settings.OrderBy != "" {
		options.OrderKey = g.queue.orderKey(settings.OrderBy)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.settings, g.singleActive, g.chained = settings, settings.SingleActive, settings.OrderBy != ""
	for _, m := range g.members {
		m.recallOutbox() // the old filter chose it
		g.wake()
	}
	return errors.Join(g.stored.Configure(options), g.configureRedriveLane())
}
