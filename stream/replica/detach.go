package replica

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel/runnel/stream"
	"github.com/runnel/runnel/stream/internal/apply"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/repair"
)

// Detach makes a stopped node's directory a single server's, with all of its log.
//
// That loses nothing for a cluster's last member. Any other may lack what the
// rest confirmed, so it needs acceptLoss, and the error otherwise wraps
// ErrRefused. Its streams then go on 2^40 offsets later, so that none is reused.
// That is a repair, which needs room for a copy of the store meanwhile.
//
// If it is cut short, the directory is still the node's, or refuses to open until Detach is called again.
func Detach(options stream.Options, acceptLoss bool) error {
	if err := detach(options, acceptLoss); err != nil {
		return fmt.Errorf("data directory %s: %w", options.Dir, err)
	}
	return nil
}

func detach(options stream.Options, acceptLoss bool) (err error) {
	if !engine.IsNode(engineOptions(options)) {
		return errors.New("it does not belong to a node of a cluster")
	}
	d, err := lockDirectory(options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.close()) }()
	id, err := d.readIdentity()
	if err != nil {
		return err
	}
	if !id.detaching() {
		id, err = d.prepareDetaching(id, acceptLoss, options.OnProgress)
		if err != nil {
			return err
		}
	}
	if id.Step != stepDetach {
		if err := d.takeSingleServersData(id.Step); err != nil {
			return err
		}
		if err := d.saveIdentity(id.at(stepDetach)); err != nil {
			return err
		}
	}
	return d.forgetCluster()
}

// prepareDetaching does all that can fail for a reason other than the disk, and
// then records the step from which there is no way back.
func (d *directory) prepareDetaching(id *identity, acceptLoss bool, onProgress func(done, total int64)) (*identity, error) {
	members, err := d.newestMembers(id)
	if err != nil {
		return nil, err
	}
	var others []string
	for _, each := range members.Members {
		if each.ID != id.ID {
			others = append(others, each.Name)
		}
	}
	if len(others) > 0 && !acceptLoss {
		return nil, fmt.Errorf("%w: node %s is not the last member, so it may lack what %s confirmed; remove the others first, or give --accept-loss if they are gone for good",
			ErrRefused, id.Name, strings.Join(others, " and "))
	}
	id, err = d.finishStep(id)
	if err != nil {
		return nil, err
	}
	e, log, err := d.openData()
	if err != nil {
		return nil, err
	}
	if err := e.Close(); err != nil {
		return nil, err
	} else if log.Last().Index == 0 {
		return nil, fmt.Errorf("node %s has not copied the store yet, and holds nothing", id.Name)
	}
	next := stepDetachLog
	if len(others) > 0 {
		next = stepDetachCopy
		if err := d.copySkippingOffsets(onProgress); err != nil {
			return nil, err
		}
	}
	id = id.at(next)
	return id, d.saveIdentity(id)
}

// newestMembers changes nothing. The database is ahead of the NODE file if the node was killed just after a change.
func (d *directory) newestMembers(id *identity) (_ *membership, err error) {
	e, err := engine.Examine(d.options, func(error) {})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	if e.OpenToExamine() != nil || !e.HasDatabase() {
		return id.Members, nil // what is wrong is told when it is opened
	}
	encoded, _ := apply.Members(e)
	if stored, err := decodeMembership(encoded); err == nil && stored.Cluster == id.Members.Cluster && stored.Version > id.Members.Version {
		return stored, nil
	}
	return id.Members, nil
}

// takeSingleServersData installs the repaired copy, or else applies the rest of the log.
func (d *directory) takeSingleServersData(from step) error {
	if from == stepDetachCopy {
		return d.takeIncoming()
	}
	e, log, err := d.openData()
	if err != nil {
		return err
	}
	applier, err := apply.New(e)
	if err == nil {
		err = applier.Replay(log)
	}
	if err == nil {
		err = e.Flush()
	}
	return errors.Join(err, e.Close())
}

func (d *directory) copySkippingOffsets(onProgress func(done, total int64)) error {
	if err := d.removeIncoming(); err != nil {
		return err
	}
	report, err := repair.Copy(repair.Options{Source: d.options, OnProgress: onProgress}, d.path(incomingFolder))
	if err != nil {
		return err
	}
	if len(report.Problems) > 0 || slices.ContainsFunc(report.Logs, func(log repair.LogReport) bool { return len(log.Lost) > 0 }) {
		return errors.Join(fmt.Errorf(`%w: use "runnel verify --repair", which makes a single server's directory too`, stream.ErrDamaged), d.removeIncoming())
	}
	return d.sync()
}

// forgetCluster removes the NODE file last, which until then keeps any server out.
func (d *directory) forgetCluster() error {
	e, err := engine.Open(d.options)
	if err != nil {
		return err
	}
	counters, err := e.Counters()
	if err == nil {
		err = errors.Join(apply.Forget(e), e.MarkSynced(counters.Commit))
	}
	if err := errors.Join(err, e.Close()); err != nil {
		return err
	}
	if err := errors.Join(d.fs.RemoveAll(d.path(engine.JournalFolder)), d.removeIncoming(), d.sync()); err != nil {
		return err
	}
	return errors.Join(d.fs.Remove(d.path(engine.NodeFile)), d.sync())
}
