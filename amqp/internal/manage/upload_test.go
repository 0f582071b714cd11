package manage

import (
	"bytes"
	"errors"
	"net"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

const testUploadLimit = 100 * pieceBytes

// sender is a client that uploads a body at a pace of the test's choosing.
type sender struct {
	net.Conn
	// result is the end of the server's reading. The room is then free again.
	result chan error
}

func startUpload(t *testing.T, room uploadRoom) sender {
	client, server := net.Pipe()
	s := sender{client, make(chan error, 1)}
	go func() {
		u := upload{room: room, source: server, setDeadline: server.SetReadDeadline}
		_, err := u.readAll(t.Context(), testUploadLimit)
		u.release()
		s.result <- err
		server.Close()
	}()
	t.Cleanup(func() { client.Close() })
	return s
}

// send returns once the server has taken the pieces, or given up.
func (s sender) send(pieces int) { _, _ = s.Write(make([]byte, pieces*pieceBytes)) }

// trickle sends a byte each second until the server gives up or the test ends.
func (s sender) trickle() {
	for {
		if _, err := s.Write([]byte{' '}); err != nil {
			return
		}
		time.Sleep(time.Second)
	}
}

// waitForTrickles lets their last sleep end, after the connections have closed.
func waitForTrickles(t *testing.T) { t.Cleanup(func() { time.Sleep(maxStall) }) }

func TestSlowUploadsHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		waitForTrickles(t)
		room := newUploadRoom(4 * pieceBytes)
		for range 4 {
			slow := startUpload(t, room)
			slow.send(1)
			go slow.trickle()
		}
		synctest.Wait()
		body, began := bytes.Repeat([]byte("abcdefg"), pieceBytes), time.Now()
		u := upload{room: room, source: bytes.NewReader(body), setDeadline: func(time.Time) error { return nil }}
		got, err := u.readAll(t.Context(), testUploadLimit)
		if err != nil || !bytes.Equal(got, body) || time.Since(began) != 0 {
			t.Fatalf("got %d of %d bytes after %v: %v", len(got), len(body), time.Since(began), err)
		}
	})
}

func TestASlowUploadLosesTheReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		waitForTrickles(t)
		room := newUploadRoom(0)
		slow, next := startUpload(t, room), startUpload(t, room)
		slow.send(1)
		go slow.trickle()
		synctest.Wait()
		began := time.Now()
		next.send(3)
		next.Close()
		if err := <-next.result; err != nil || time.Since(began) != maxReservedPieceTime {
			t.Errorf("the next upload ended after %v with %v", time.Since(began), err)
		}
		if err := <-slow.result; !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the slow upload ended with %v", err)
		}
	})
}

func TestTheWaitForTheReserveEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		room := newUploadRoom(0)
		room.reserve.TryAcquire(1)
		waiting := startUpload(t, room)
		waiting.send(1)
		err := <-waiting.result
		if p, ok := errors.AsType[*problem](err); !ok || p.status != http.StatusServiceUnavailable {
			t.Fatalf("got %v, want a 503", err)
		}
	})
}
