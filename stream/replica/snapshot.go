package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3"

	"github.com/runnel/runnel/stream/internal/apply"
	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
	"github.com/runnel/runnel/stream/internal/journal"
	"github.com/runnel/runnel/stream/internal/peer"
)

// A snapshot is the files of a checkpoint. After the hello and its reply, each
// is a note and then its bytes. A note with no name ends them, and gets a reply.
// The keys say which entry the snapshot ends with, and who the members then were.
type snapshotFile struct {
	Name  string `json:"name,omitempty"`
	Bytes int64  `json:"bytes,omitempty"`
}

const (
	// snapshotPatience is how long either end may stall: for a flush, or for checking or syncing a table.
	snapshotPatience = 30 * time.Second
	// snapshotRetryPause follows a snapshot that failed or was refused.
	snapshotRetryPause = time.Second
	// snapshotCopyBytes are read and written at a time.
	snapshotCopyBytes = 256 << 10
)

var errSnapshotTooLarge = errors.New("there is no room for the snapshot")

// checkpointName matches the files of a checkpoint, and so no path that leads elsewhere.
var checkpointName = regexp.MustCompile(`^(\d+\.sst|(MANIFEST|OPTIONS)-\d+|marker\.[\w.-]+)$`)

// startSnapshot sends a member the store, while publishing goes on. If the lead
// is lost meanwhile it carries on, since what it sends is committed.
func (c *core) startSnapshot(r *remote) {
	if r.sendingSnapshot {
		return
	}
	r.sendingSnapshot = true
	estimate := c.room.store
	c.spawn(func() {
		status := raft.SnapshotFinish
		if err := c.sendSnapshot(r, estimate); err != nil && r.ctx.Err() == nil {
			c.node.complain(slog.LevelWarn, "cannot send a snapshot to node "+r.Name, "error", err)
			status = raft.SnapshotFailure
			sleep(r.ctx, snapshotRetryPause)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		r.sendingSnapshot = false
		c.raft.ReportSnapshot(r.ID, status)
		c.advance()
	})
}

func (c *core) sendSnapshot(r *remote, estimate int64) (err error) {
	conn, _, err := c.node.call(r.ctx, r.Address, hello{Purpose: purposeSnapshot, To: r.ID, Bytes: estimate})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	checkpoint, err := c.engine.Checkpoint()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, checkpoint.Remove()) }()
	c.logger.Info("sending a snapshot", "member", r.Name, "bytes", estimate)
	to, buffer := patientConn{conn}, make([]byte, snapshotCopyBytes)
	for _, name := range checkpoint.Names {
		// Damage must be found here, or it would spread to the member that is meant to heal it.
		if err := checkpoint.Validate(name); err != nil {
			return err
		}
		if err := c.sendFile(to, name, checkpoint.Path(name), buffer); err != nil {
			return err
		}
	}
	if err := peer.WriteNote(to, snapshotFile{}); err != nil {
		return err
	}
	_, err = readReply(to)
	return err
}

func (c *core) sendFile(to io.Writer, name, path string, buffer []byte) (err error) {
	file, err := c.node.directory.fs.Open(path, vfs.SequentialReadsOption)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := peer.WriteNote(to, snapshotFile{name, info.Size()}); err != nil {
		return err
	}
	_, err = io.CopyBuffer(to, io.LimitReader(file, info.Size()), buffer)
	return err
}

// patientConn gives each read and write its own deadline.
type patientConn struct{ conn *peer.Conn }

func (p patientConn) Read(into []byte) (int, error) {
	_ = p.conn.SetReadDeadline(time.Now().Add(snapshotPatience))
	return p.conn.Read(into)
}

func (p patientConn) Write(data []byte) (int, error) {
	_ = p.conn.SetWriteDeadline(time.Now().Add(snapshotPatience))
	return p.conn.Write(data)
}

// receiveSnapshot stores a snapshot beside the data, and then stops the core to have it installed.
func (c *core) receiveSnapshot(conn *peer.Conn, h hello) {
	if err := c.beginReceiving(h); err != nil {
		c.makeRoomAfter(err)
		c.node.answer(conn, err)
		return
	}
	keep := context.AfterFunc(c.ctx, func() { _ = conn.Close() })
	var end journal.Position
	err := io.ErrClosedPipe
	if c.node.answer(conn, nil) {
		conn.ReadAhead()
		end, err = c.stageSnapshot(patientConn{conn})
	}
	keep()
	if err != nil {
		c.node.complain(slog.LevelWarn, "a snapshot did not arrive whole", "error", errors.Join(err, c.node.directory.removeIncoming()))
		c.makeRoomAfter(err)
	}
	c.mu.Lock()
	c.receiving = err == nil
	if err == nil {
		// The sender must not hear of it while this core could still refuse what follows it.
		c.snapshot = end
		c.stop(errSnapshot)
	}
	c.mu.Unlock()
	c.node.answer(conn, err)
}

func (c *core) beginReceiving(h hello) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.receiving:
		return errors.New("it is receiving another")
	case c.leads():
		return errors.New("it leads the cluster")
	case !c.room.fits(h.Bytes):
		c.replaceIfThatFits(h.Bytes)
		return fmt.Errorf("%w: it has %d bytes free, which is too little for %d more", errSnapshotTooLarge, c.room.free, h.Bytes)
	}
	c.receiving = true
	return nil
}

// stageSnapshot durably fills the incoming folder, and returns the entry that its data ends with.
func (c *core) stageSnapshot(from io.Reader) (journal.Position, error) {
	d := c.node.directory
	options := d.options
	options.Dir = d.path(incomingFolder)
	if err := d.removeIncoming(); err != nil {
		return journal.Position{}, err
	}
	staging, err := engine.Stage(options)
	if err != nil {
		return journal.Position{}, err
	}
	var end journal.Position
	err = c.receiveFiles(from, staging)
	if err == nil {
		err = errors.Join(staging.Finish(format.Version), staging.OpenToExamine())
	}
	if err == nil && !staging.HasDatabase() {
		err = fmt.Errorf("%w: the snapshot holds no database", peer.ErrMalformed)
	}
	if err == nil {
		end, err = apply.Position(staging.Engine)
	}
	return end, errors.Join(err, staging.Close())
}

func (c *core) receiveFiles(from io.Reader, staging *engine.Staging) error {
	buffer := make([]byte, snapshotCopyBytes)
	for {
		file, err := peer.ReadNote[snapshotFile](from)
		if err != nil || file.Name == "" {
			return err
		} else if !checkpointName.MatchString(file.Name) || file.Bytes < 0 {
			return fmt.Errorf("%w: %q is no file of a store", peer.ErrMalformed, file.Name)
		}
		if !c.measureRoom().fits(file.Bytes) {
			return errSnapshotTooLarge
		}
		if err := staging.AddFile(file.Name, sizedReader{io.LimitReader(from, file.Bytes), file.Bytes, buffer}); err != nil {
			return err
		}
	}
}

// sizedReader is so many bytes, which it writes in whole buffers rather than a record of TLS at a time.
type sizedReader struct {
	io.Reader
	size   int64
	buffer []byte
}

func (r sizedReader) WriteTo(w io.Writer) (written int64, _ error) {
	for written < r.size {
		piece := r.buffer[:min(int64(len(r.buffer)), r.size-written)]
		if _, err := io.ReadFull(r.Reader, piece); err != nil {
			return written, err
		}
		if _, err := w.Write(piece); err != nil {
			return written, err
		}
		written += int64(len(piece))
	}
	return written, nil
}

// acceptSnapshot commits the directory to the snapshot that a stopped core received.
// As in raft, one that the log reaches is passed over: the entries after it may
// have been acknowledged, whereas those after a conflict cannot be committed.
func (n *Node) acceptSnapshot(c *core) error {
	if c.snapshot.Index <= c.applier.Position().Index || c.journal.Has(c.snapshot) {
		return nil
	}
	n.logger.Info("installing a snapshot", "entry", c.snapshot.Index)
	id := n.currentIdentity().at(stepInstall)
	id.Snapshot = c.snapshot
	n.setIdentity(id)
	return n.saveIdentity()
}
