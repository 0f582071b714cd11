//go:build clients && unix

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
			printed := runClient(t, arguments, "AMQP_NODES="+strings.Join(nodes.addresses("amqp", leader), ","), func(line string) {
				if line == killLine {
					nodes.kill(leader)
				}
			})
			equal(t, printed, killLine+"; ok")
		})
	}
}

// runClient shows each line that a program prints to react, and returns them all, joined by semicolons.
func runClient(t *testing.T, arguments []string, variable string, react func(line string)) string {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	command := clientCommand(ctx, arguments)
	command.Env = append(command.Env, variable)
	command.Stderr = t.Output()
	stdout, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	var printed []string
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		printed = append(printed, lines.Text())
		react(lines.Text())
	}
	must(t, command.Wait())
	return strings.Join(printed, "; ")
}
