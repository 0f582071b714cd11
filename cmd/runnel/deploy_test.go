package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func readDeployFile(t *testing.T, name string) string {
	text, err := os.ReadFile("../../docs/deploy/" + name)
	must(t, err)
	return string(text)
}

// A variable that the server does not know would be passed over in silence.
func TestDeployFilesSetOnlyKnownVariables(t *testing.T) {
	t.Parallel()
	variables := regexp.MustCompile(`RUNNEL_[A-Z_]+`)
	known := map[string]bool{"RUNNEL_PASSWORD": true} // which Compose itself reads
	for _, name := range variables.FindAllString(newShell(t).run("serve", "--help"), -1) {
		known[name] = true
	}
	for _, file := range []string{"Dockerfile", "compose.yaml", "kubernetes.yaml"} {
		for _, name := range variables.FindAllString(readDeployFile(t, file), -1) {
			if !known[name] {
				t.Errorf("%s sets %s, which the server does not read", file, name)
			}
		}
	}
}

// Compose reads "a:/data" as a path on a Windows drive, on every system, and then mounts no volume named a.
func TestComposeKeepsEachNodesDataInANamedVolume(t *testing.T) {
	services, declared, _ := strings.Cut(readDeployFile(t, "compose.yaml"), "\nvolumes:")
	volumes := map[string]bool{}
	for _, mount := range regexp.MustCompile(`"([\w-]{2,}):/var/lib/runnel"`).FindAllStringSubmatch(services, -1) {
		contains(t, declared, "\n  "+mount[1]+":")
		volumes[mount[1]] = true
	}
	equal(t, len(volumes), 3)
}
