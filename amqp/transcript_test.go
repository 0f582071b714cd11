package amqp_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/runnel/runnel/amqp/internal/transcript"
)

func forEachTranscript(t *testing.T, directory string, run func(t *testing.T, path string)) {
	paths, err := filepath.Glob(filepath.Join("testdata", directory, "*"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no transcripts in %s: %v", directory, err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { run(t, path) })
	}
}

// TestCommonTranscripts is what Runnel and RabbitMQ both do.
func TestCommonTranscripts(t *testing.T) { forEachTranscript(t, "common", transcript.Run) }

// TestOwnTranscripts is what Runnel adds, or does otherwise.
func TestOwnTranscripts(t *testing.T) { forEachTranscript(t, "own", transcript.Run) }

// TestRabbitMQAgrees shows that the common transcripts are true of RabbitMQ.
func TestRabbitMQAgrees(t *testing.T) {
	peer := transcript.RabbitMQ{AMQPAddress: os.Getenv("RABBITMQ_AMQP_ADDR"), HTTPAddress: os.Getenv("RABBITMQ_HTTP_ADDR")}
	if peer.AMQPAddress == "" || peer.HTTPAddress == "" {
		t.Skip("set RABBITMQ_AMQP_ADDR and RABBITMQ_HTTP_ADDR to compare with a RabbitMQ")
	}
	forEachTranscript(t, "common", func(t *testing.T, path string) {
		t.Parallel()
		transcript.RunOnRabbitMQ(t, path, peer)
	})
}
