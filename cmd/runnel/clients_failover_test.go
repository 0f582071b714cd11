//go:build clients

package main

import (
	"bufio"
	"context"
	"strings"
	"testing"
)

// killLine is what a program prints when it wants the leader killed.
const killLine = "ready for the leader to be killed"

// TestClientsRecoverFromTheDeathOfALeader gives each program the leader's address first.
func TestClientsRecoverFromTheDeathOfALeader(t *testing.T) {
	commands := map[string][]string{
		"java":    {"java", "-cp", javaClassPath, "Failover.java"},
		"amqplib": {"node", "amqplib_failover.js"},
		"pika":    {debianPython, "pika_failover.py"},
	}
	for _, program := range clientPrograms {
		arguments := commands[program.name]
		if arguments == nil {
			continue
		}
		t.Run(program.name, func(t *testing.T) {
			program.requireInstalled(t)
			nodes := startCluster(t)
			leader := nodes.awaitLeader()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			command := clientCommand(ctx, arguments)
			command.Env = append(command.Env, "AMQP_NODES="+strings.Join(nodes.addresses("amqp", leader), ","))
			command.Stderr = t.Output()
			stdout, err := command.StdoutPipe()
			must(t, err)
			must(t, command.Start())
			var printed []string
			for lines := bufio.NewScanner(stdout); lines.Scan(); {
				printed = append(printed, lines.Text())
				if lines.Text() == killLine {
					nodes.kill(leader)
				}
			}
			must(t, command.Wait())
			equal(t, strings.Join(printed, "; "), killLine+"; ok")
		})
	}
}
