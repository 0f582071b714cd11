//go:build unix

package main

import "testing"

func TestMirrorOverTLS(t *testing.T) {
	t.Parallel()
	source, _ := newShell(t).serveTLS("--stream-tls-addr", "127.0.0.1:0")
	target := source.serve("--data-dir", "target")
	source.run("stream", "create", "log")
	for _, url := range []string{"amqps://" + source.addresses["amqps"], "rabbitmq-stream+tls://" + source.addresses["stream-tls"]} {
		source.typing("line\n").run("publish", "log")
		target.refuses("--tls-ca", "mirror", "log", "--source", url)
		target.run("mirror", "log", "--source", url, "--tls-ca", "server.pem")
	}
	equal(t, target.bodies("log"), "line\nline\n")
}
