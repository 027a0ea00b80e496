// Command guestd runs inside the lab's QEMU guest, and runs the shell commands
// that the host sends over a serial port. It refuses to start anywhere else.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/diskwarden/diskwarden/e2e/internal/guest/wire"
)

type server struct {
	mu      sync.Mutex
	replies *json.Encoder
	groups  sync.Map // From job to process group.
}

func main() {
	if err := requireGuest("/proc/cmdline"); err != nil {
		log.Fatal(err)
	}
	port, err := os.OpenFile("/dev/virtio-ports/"+wire.Port, os.O_RDWR, 0)
	if err != nil {
		log.Fatal(err)
	}
	s := &server{replies: json.NewEncoder(port)}
	s.send(wire.Reply{})
	for requests := json.NewDecoder(port); ; {
		var request wire.Request
		if err := requests.Decode(&request); err != nil {
			log.Fatal(err)
		}
		if request.Signal == 0 {
			s.start(request)
		} else if group, ok := s.groups.Load(request.Job); ok {
			_ = syscall.Kill(-group.(int), syscall.Signal(request.Signal))
		}
	}
}

// requireGuest looks for the guest's mark in a file that holds the kernel's command line.
func requireGuest(cmdline string) error {
	text, err := os.ReadFile(cmdline)
	if err != nil {
		return fmt.Errorf("cannot tell whether this is the lab's guest: %w", err)
	}
	if !slices.Contains(strings.Fields(string(text)), wire.Mark) {
		return fmt.Errorf("guestd runs only in the lab's guest, and %s lacks %s; use make test-vm", cmdline, wire.Mark)
	}
	return nil
}

func (s *server) start(request wire.Request) {
	job := request.Job
	cmd := exec.Command("/bin/bash", "-e", "-o", "pipefail", "-c", request.Script)
	cmd.Stdin = bytes.NewReader(request.Stdin)
	cmd.Stdout = sender(func(data []byte) { s.send(wire.Reply{Job: job, Stdout: data}) })
	cmd.Stderr = sender(func(data []byte) { s.send(wire.Reply{Job: job, Stderr: data}) })
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.WaitDelay = 5 * time.Second // A daemon that the script started may keep its output open.
	if err := cmd.Start(); err != nil {
		s.send(wire.Reply{Job: job, Stderr: []byte(err.Error()), Exit: new(127)})
		return
	}
	s.groups.Store(job, cmd.Process.Pid)
	go func() {
		_ = cmd.Wait() // The status says it all.
		s.groups.Delete(job)
		s.send(wire.Reply{Job: job, Exit: new(cmd.ProcessState.ExitCode())})
	}()
}

func (s *server) send(reply wire.Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.replies.Encode(reply); err != nil {
		log.Fatal(err)
	}
}

type sender func([]byte)

func (send sender) Write(data []byte) (int, error) {
	send(data)
	return len(data), nil
}
