package bench

import (
	"strings"
	"testing"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

func TestWorkloadsOverTheStreamProtocol(t *testing.T) {
	url := "rabbitmq-stream://guest:guest@" + amqptest.InMemory(t).StreamAddress()
	for _, workload := range Workloads() {
		if testing.Short() && workload.Name == "open-room" { // it fills 40,000 messages, whatever the count
			continue
		}
		figure, err := Run(t.Context(), Options{URL: url, Workload: workload.Name, Count: 25})
		if workload.NeedsAMQP != (err != nil) || err == nil && figure <= 0 {
			t.Errorf("%s: got %v, %v", workload.Name, figure, err)
		}
	}
	_, err := Run(t.Context(), Options{URL: url, Workload: "publish", Client: AMQP091Go})
	if err == nil || !strings.Contains(err.Error(), "speaks only AMQP") {
		t.Errorf("got %v", err)
	}
}
