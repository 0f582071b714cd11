package manage

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"time"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

type nodeView struct {
	Name          string `json:"name"`
	Type          string `json:"type"`
	Running       bool   `json:"running"`
	Uptime        int64  `json:"uptime"`
	ProcessID     string `json:"os_pid"`
	Processors    int    `json:"processors"`
	Runnable      uint64 `json:"run_queue"`
	MaxFiles      uint64 `json:"fd_total"`
	Partitions    words  `json:"partitions"`
	Memory        uint64 `json:"mem_used"`
	MemoryLimit   int64  `json:"mem_limit"`
	MemoryAlarm   bool   `json:"mem_alarm"`
	DiskUsed      int64  `json:"disk_used"`
	DiskFree      int64  `json:"disk_free"`
	DiskFreeLimit int64  `json:"disk_free_limit"`
	DiskAlarm     bool   `json:"disk_free_alarm"`
	// These have no counterpart here, but rabbitmqadmin reads no node that lacks them.
	MaxErlangProcesses int    `json:"proc_total"`
	RatesMode          string `json:"rates_mode"`
	Plugins            words  `json:"enabled_plugins"`
	Draining           bool   `json:"being_drained"`
}

func (s *server) describeNode() nodeView {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	runnable := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(runnable)
	store := s.Broker.Store()
	disk := store.Metrics()
	return nodeView{
		Name: s.node, Type: "disc", Running: true, Uptime: time.Since(s.started).Milliseconds(), RatesMode: "none",
		ProcessID: strconv.Itoa(os.Getpid()), Processors: broker.Cores(), Runnable: runnable[0].Value.Uint64(), MaxFiles: maxOpenFiles(),
		Memory: memory.Sys - memory.HeapReleased, MemoryLimit: debug.SetMemoryLimit(-1), // a negative limit only asks
		DiskUsed: disk.DiskBytes, DiskFree: disk.DiskFreeBytes, DiskFreeLimit: disk.DiskFreeLimit, DiskAlarm: store.Health().LowDisk,
	}
}

func (r *request) listNodes() error {
	return list(r, []nodeView{r.describeNode()}, func(n nodeView) string { return n.Name })
}

func (r *request) getNode() error {
	if r.path["name"] != r.node {
		return refusal.NotFound.Errorf("no node '%s'; the only one is '%s'", r.path["name"], r.node)
	}
	return r.show(r.describeNode())
}

// rebalanceQueues has nothing to do, as all queues have the same leader.
func (r *request) rebalanceQueues() error { return r.done(nil) }
