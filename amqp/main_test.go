package amqp_test

import (
	"testing"

	"go.uber.org/goleak"
)

// TestMain fails if any goroutine outlives the servers that the tests close.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
