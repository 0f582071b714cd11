package stream

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2"
)

// checkBeforeWriting makes sure that the database holds all that was synced.
// It opens it read-only, because an ordinary open would discard the files that
// a damaged log or manifest no longer reaches.
func (s *Store) checkBeforeWriting() (err error) {
	if err := s.openToRead(readOnly); err != nil || s.db == nil {
		return err
	}
	defer func() { s.db, err = nil, errors.Join(err, s.db.Close()) }()
	if err := s.checkCommit(); err != nil {
		return err
	}
	// Loading reads every record that start-up needs, so it meets their damage now.
	probe := newStore(s.options)
	probe.db = s.db
	return cmp.Or(probe.load(), probe.Health().Damage)
}

// openToRead checks the files, and opens the database if there is one.
func (s *Store) openToRead(mode access) error {
	exists, err := s.checkFiles()
	if err != nil || !exists {
		return err
	}
	// Pebble does not count a missing table or unreadable options as corruption.
	if s.db, err = s.openPebble(mode); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, fs.ErrPermission) {
		return damageError{err}
	}
	return err
}

// checkFiles checks the witness and the manifest, and reports whether there is a database.
func (s *Store) checkFiles() (exists bool, err error) {
	if err := s.directory.readWitness(); err != nil {
		return false, err
	}
	description, err := pebble.Peek(s.directory.pebblePath(), s.options.FS)
	switch {
	case err != nil:
		return false, s.inspect(err)
	case !description.Exists && s.directory.witness.commit > 0:
		return false, fmt.Errorf("%w: the database is missing from %s", ErrDamaged, pebbleFolder)
	case s.directory.witness.commit == 0:
		// Creation was cut short, or this is a backup: there is nothing to hold it to.
		return description.Exists && description.FormatMajorVersion != pebble.FormatDefault, nil
	}
	return true, s.directory.checkManifest(description.ManifestFilename)
}

func (s *Store) checkCommit() error {
	var stored counters
	if _, err := s.get(kindCounters.key(), stored.decode); err != nil {
		return err
	}
	return s.directory.witness.check(stored.commit)
}

// load reads the state that is kept in memory: a little for each log, group,
// segment and unsettled message.
func (s *Store) load() error {
	if _, err := s.get(kindCounters.key(), s.counters.decode); err != nil {
		return err
	}
	s.nextID.Store(s.counters.lastID)
	s.syncer.applied = s.counters.commit
	for _, step := range []struct {
		kind keyKind
		load func(key, value []byte) error
	}{
		{kindSegment, s.loadSegment},
		{kindHead, s.loadHead},
		{kindFront, s.loadFront},
		{kindGroup, s.loadGroup},
	} {
		if err := s.scan(step.kind.all(), step.load); err != nil {
			return err
		}
	}
	for _, log := range s.logs {
		for _, group := range log.groups {
			if err := group.loadUnsettled(); err != nil {
				return err
			}
		}
		s.untidy.add(log)
	}
	return nil
}

func (s *Store) loadHead(key, value []byte) error {
	log := &Log{store: s, id: firstNumber(key)}
	deleted, err := log.decodeHead(value)
	log.visible = log.applied.tally
	log.deleted.Store(deleted || log.options.Transient)
	s.logs[log.id] = log
	return err
}

func (s *Store) loadFront(key, value []byte) error {
	log := s.logs[firstNumber(key)]
	if log == nil {
		return fmt.Errorf("%w: log %d has lost its head record", ErrDamaged, firstNumber(key))
	}
	return log.decodeFront(value)
}
