package manage

import (
	"context"
	"encoding/json"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/runnel/runnel/amqp/internal/broker"
	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/stream/replica"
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
	disk := s.cluster.Status()
	return nodeView{
		Name: s.node, Type: "disc", Running: true, Uptime: time.Since(s.started).Milliseconds(), RatesMode: "none",
		ProcessID: strconv.Itoa(os.Getpid()), Processors: broker.Cores(), Runnable: runnable[0].Value.Uint64(), MaxFiles: maxOpenFiles(),
		Memory: memory.Sys - memory.HeapReleased, MemoryLimit: debug.SetMemoryLimit(-1), // a negative limit only asks
		DiskUsed: disk.DiskBytes, DiskFree: disk.DiskFreeBytes, DiskFreeLimit: disk.DiskFreeLimit, DiskAlarm: disk.LowDisk,
	}
}

// describeTimeout keeps a silent node from holding up the list. It is then listed as not running.
const describeTimeout = time.Second

// Describe returns this node's entry in the list of nodes, for a peer that is making one.
func (n *Node) Describe() []byte {
	encoded, _ := json.Marshal(n.describeNode()) // it has only plain fields
	return encoded
}

// describeNodes asks each member about itself.
func (r *request) describeNodes() []nodeView {
	ctx, cancel := context.WithTimeout(r.Context(), describeTimeout)
	defer cancel()
	members := r.cluster.Status().Members
	views := make([]nodeView, len(members))
	var asking sync.WaitGroup
	for index, member := range members {
		view := &views[index]
		*view = nodeView{Name: member.Name, Type: "disc", RatesMode: "none"}
		if member.Name == r.node {
			*view = r.describeNode()
		} else if member.Role != replica.Down {
			asking.Go(func() {
				if encoded, err := r.askPeer(ctx, member.Name); err == nil {
					_ = json.Unmarshal(encoded, view) // what cannot be read stays unknown
				}
			})
		}
	}
	asking.Wait()
	return views
}

func (r *request) listNodes() error {
	return list(r, r.describeNodes(), func(n nodeView) string { return n.Name })
}

func (r *request) getNode() error {
	var names []string
	for _, view := range r.describeNodes() {
		if view.Name == r.path["name"] {
			return r.show(view)
		}
		names = append(names, view.Name)
	}
	return refusal.NotFound.Errorf("no node '%s'; there is %s", r.path["name"], strings.Join(names, ", "))
}

// rebalanceQueues has nothing to do, as all queues have the same leader.
func (r *request) rebalanceQueues() error { return r.done(nil) }
