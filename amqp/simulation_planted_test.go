package amqp_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

var plantFaults = flag.Bool("plant-faults", false, "whether TestSimulationCatchesPlantedFaults builds and runs each fault")

// plantedSeeds is how many seeds the simulation has to catch a fault.
const plantedSeeds = 300

// plantedFaults are changes to package replica. They exist only in an overlay, and so in no other build.
var plantedFaults = []struct{ name, file, sound, faulty string }{
	{
		"confirming before a majority", "term.go",
		"t.pending.Add(t.number, entry)",
		"t.pending.Add(t.number, entry); go t.listener.Durable(entry.Number)",
	},
	{
		"skipping a follower's fsync", "log.go",
		"if c.journal.Unsynced() > 0 {",
		`if leader := *c.leaderName.Load(); c.journal.Unsynced() > 0 && (leader == "" || leader == c.node.options.Name) {`,
	},
	{
		"letting an emptied node vote", "join.go",
		"next := decide(n.introduce(), n.greet(addresses))",
		`greetings := n.greet(addresses)
		for _, other := range greetings {
			if old != nil || other.Members == nil || len(other.Members.Founders) > 0 {
				continue
			}
			if namesake, _ := other.Members.find(self.Name); namesake.Voter {
				id := &identity{Name: self.Name, ID: namesake.ID, Members: other.Members, Step: stepEmpty}
				n.setIdentity(id)
				return n.directory.saveIdentity(id)
			}
		}
		next := decide(n.introduce(), greetings)`,
	},
}

var brokenPromise = regexp.MustCompile(`seed \d+: broken promise: .*`)

// TestSimulationCatchesPlantedFaults shows that the simulation can fail. Only a promise that
// is broken to a client counts, and no panic. Without its flag it checks that the faults still fit the code.
func TestSimulationCatchesPlantedFaults(t *testing.T) {
	for _, fault := range plantedFaults {
		t.Run(fault.name, func(t *testing.T) {
			path, err := filepath.Abs(filepath.Join("..", "stream", "replica", fault.file))
			amqptest.Check(t, err)
			source, err := os.ReadFile(path)
			amqptest.Check(t, err)
			if count := strings.Count(string(source), fault.sound); count != 1 {
				t.Fatalf("%s has %q %d times, so the fault must be planted anew", fault.file, fault.sound, count)
			}
			if !*plantFaults {
				return
			}
			binary := buildTestsWith(t, path, strings.Replace(string(source), fault.sound, fault.faulty, 1))
			for seed := range plantedSeeds {
				run := exec.CommandContext(t.Context(), binary, "-test.v", "-test.run", "TestClusterSimulation",
					"-first-seed", strconv.Itoa(seed), "-cluster-seeds", "1", "-stuck-after", "30s")
				output, _ := run.CombinedOutput() // it says how it failed
				if caught := brokenPromise.Find(output); caught != nil {
					t.Logf("%s", caught)
					return
				}
			}
			t.Errorf("no promise was broken in %d seeds", plantedSeeds)
		})
	}
}

// buildTestsWith builds this package's tests, with other source in place of one file.
func buildTestsWith(t *testing.T, path, source string) (binary string) {
	folder := t.TempDir()
	binary, changed, overlay := filepath.Join(folder, "test.exe"), filepath.Join(folder, "changed.go"), filepath.Join(folder, "overlay.json")
	encoded, err := json.Marshal(map[string]map[string]string{"Replace": {path: changed}})
	amqptest.Check(t, err)
	amqptest.Check(t, os.WriteFile(overlay, encoded, 0o600))
	amqptest.Check(t, os.WriteFile(changed, []byte(source), 0o600))
	if output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", binary).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return binary
}
