package manage

import (
	"bytes"
	"context"
	"io"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// pieceBytes is how much of a body is read at a time. The first piece needs no room.
	pieceBytes = maxBodyBytes
	// sharedUploadBytes is the room for the other pieces of all bodies together.
	sharedUploadBytes = 64 << 20
	// maxReserveWait is how long a request waits for the reserve before it is told to come back.
	maxReserveWait = time.Minute
	// maxReservedPieceTime is how long the holder of the reserve may take over a piece, since others may be waiting.
	maxReservedPieceTime = 5 * time.Second
)

// uploadRoom bounds the memory of large bodies. A body takes shared room only
// as it arrives, so a slow one keeps little from the others. When that room has
// run out, one body at a time may finish on the reserve, so bodies that have
// each arrived in part never wait for one another for good.
type uploadRoom struct {
	shared, reserve *semaphore.Weighted
}

func newUploadRoom(sharedBytes int64) uploadRoom {
	return uploadRoom{shared: semaphore.NewWeighted(sharedBytes), reserve: semaphore.NewWeighted(1)}
}

// upload reads one request's body, and holds its room until release.
type upload struct {
	room   uploadRoom
	source io.Reader
	// setDeadline limits the reads of source.
	setDeadline func(time.Time) error

	sharedBytes int64
	hasReserve  bool
}

// readAll reads a body that source ends, or fails, after limit bytes.
func (u *upload) readAll(ctx context.Context, limit int64) ([]byte, error) {
	var pieces [][]byte
	for {
		piece, err := io.ReadAll(io.LimitReader(u, pieceBytes))
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, piece)
		if len(piece) < pieceBytes {
			_ = u.setDeadline(time.Time{}) // not every reader has deadlines
			return bytes.Join(pieces, nil), nil
		}
		if limit > pieceBytes {
			err = u.makeRoom(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
}

// Read drops a client that sends nothing for maxStall.
func (u *upload) Read(into []byte) (int, error) {
	if !u.hasReserve {
		_ = u.setDeadline(time.Now().Add(maxStall))
	}
	return u.source.Read(into)
}

// makeRoom is called before each piece but the first.
func (u *upload) makeRoom(ctx context.Context) error {
	if !u.hasReserve {
		tookShared := u.room.shared.TryAcquire(pieceBytes)
		if tookShared {
			u.sharedBytes += pieceBytes
			return nil
		}
		_ = u.setDeadline(time.Time{}) // the wait is not the client's doing
		waiting, cancel := context.WithTimeout(ctx, maxReserveWait)
		defer cancel()
		if err := u.room.reserve.Acquire(waiting, 1); err != nil {
			return unavailable("too many large bodies are being uploaded; try again")
		}
		u.hasReserve = true
	}
	_ = u.setDeadline(time.Now().Add(maxReservedPieceTime))
	return nil
}

func (u *upload) release() {
	u.room.shared.Release(u.sharedBytes)
	if u.hasReserve {
		u.room.reserve.Release(1)
	}
}
