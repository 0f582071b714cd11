package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"
)

const mebibyte = 1 << 20

// A process is a real `runnel serve` with default settings, so that its memory
// and its disk can be measured, and it can be killed. The benchmarks that use
// one each make a single pass, and need -benchtime 1x.
type process struct {
	b                *testing.B
	binary, dir      string
	environment      []string
	command          *exec.Cmd
	address, httpURL string
}

func startProcess(b *testing.B, environment ...string) *process {
	b.Helper()
	return startBinary(b, buildServer(b), environment...)
}

func startBinary(b *testing.B, binary string, environment ...string) *process {
	b.Helper()
	p := &process{b: b, binary: binary, dir: b.TempDir(), environment: environment}
	p.start()
	b.Cleanup(func() { p.stop(syscall.SIGKILL) })
	return p
}

func buildServer(b *testing.B) (binary string) {
	b.Helper()
	binary = filepath.Join(b.TempDir(), "runnel")
	build := exec.Command("go", "build", "-o", binary, "../../cmd/runnel")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	return binary
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// start returns how long it took until a client had logged in.
func (p *process) start() time.Duration {
	start := time.Now()
	p.launch()
	must(p.b, p.connect().close())
	return time.Since(start)
}

// launch returns once the server listens.
func (p *process) launch() {
	p.command = exec.Command(p.binary, "serve", "--data-dir", p.dir, "--amqp-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0", "--log-format", "json")
	p.command.Env = append(os.Environ(), p.environment...)
	logs, err := p.command.StderrPipe()
	must(p.b, err)
	must(p.b, p.command.Start())
	var line struct{ AMQP, HTTP string }
	for lines := bufio.NewScanner(logs); line.AMQP == ""; {
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), &line) != nil {
			p.b.Fatalf("the server did not start: %s", lines.Text())
		}
	}
	go func() { _, _ = io.Copy(io.Discard, logs) }()
	p.address, p.httpURL = line.AMQP, "http://guest:guest@"+line.HTTP
}

func (p *process) stop(signal syscall.Signal) {
	_ = p.command.Process.Signal(signal)
	_ = p.command.Wait() // being killed is no failure
}

func (p *process) restart(signal syscall.Signal) time.Duration {
	p.stop(signal)
	return p.start()
}

func (p *process) url() string { return "amqp://guest:guest@" + p.address + "/" }

// get fetches a path of the HTTP address.
func (p *process) get(path string) []byte {
	response, err := http.Get(p.httpURL + path)
	must(p.b, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(p.b, err)
	if response.StatusCode != http.StatusOK {
		p.b.Fatalf("%s: %s: %s", path, response.Status, body)
	}
	return body
}

// figure finds the number after a name at the start of a line.
func (p *process) figure(text []byte, name string) float64 {
	found := regexp.MustCompile(`(?m)^` + name + `:?\s+([0-9.e+]+)`).FindSubmatch(text)
	if found == nil {
		p.b.Fatalf("there is no figure named %s", name)
	}
	number, err := strconv.ParseFloat(string(found[1]), 64)
	must(p.b, err)
	return number
}

func (p *process) kernelFigure(file, name string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.command.Process.Pid, file))
	must(p.b, err)
	return p.figure(text, name)
}

func (p *process) residentMiB() float64     { return p.kernelFigure("status", "VmRSS") / 1024 }
func (p *process) peakResidentMiB() float64 { return p.kernelFigure("status", "VmHWM") / 1024 }
func (p *process) writtenBytes() float64    { return p.kernelFigure("io", "write_bytes") }

func (p *process) openFiles() float64 {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.command.Process.Pid))
	must(p.b, err)
	return float64(len(entries))
}

// diskMiB is the size of the files in the data directory whose names match.
func (p *process) diskMiB(pattern string) (total float64) {
	_ = filepath.WalkDir(p.dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // files come and go meanwhile
		}
		matches, _ := filepath.Match(pattern, entry.Name())
		if info, err := entry.Info(); err == nil && matches && !entry.IsDir() {
			total += float64(info.Size()) / mebibyte
		}
		return nil
	})
	return total
}
