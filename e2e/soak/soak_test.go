// Package soak_test churns volumes through the real agent while the agent, the
// API server and the disks keep failing, etcd is restored, and an admin pauses
// the node, rescues volumes and replaces disks.
package soak_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

func TestMain(m *testing.M) { lab.Main(m) }

type tally struct {
	Cycles, Leaks, Losses, Stuck                               int
	Kills, APIRestarts, Restores, DiskFaults                   int
	Pauses, Delays, Rescues, Retains, Replacements, AdminSteps int
}

// patience is how long a volume may take to get where it should be.
const patience = 3 * scope.Patience

type soak struct {
	*lab.Node
	t       *testing.T
	agents  []*lab.Agent
	volumes []*volume
	tally

	paused         bool
	pauseChangesAt time.Time
	// willRestore is set between a snapshot and its restore, when no disk is swapped.
	willRestore bool
}

// TestSoak is a short one unless SOAK gives a duration, as make soak does. The
// short one restores no etcd, which alone would take as long as the rest.
func TestSoak(t *testing.T) {
	length, count := 14*time.Second, 10
	text, long := os.Getenv("SOAK"), os.Getenv("SOAK") != ""
	if long {
		var err error
		length, err = time.ParseDuration(text)
		scope.Must(t, err)
		count = 50
	}
	n := lab.NewNode(t, lab.On(cluster.Start(t)), lab.Direct, lab.Filesystem, lab.With("wipe: {delay: "+wipeDelay.String()+"}"))
	n.Configure("health", "interval: 1s\ntimeout: 2s\nquietPeriod: 2s\nretireAfter: 0s\n")
	s := &soak{Node: n, t: t, agents: []*lab.Agent{n.Agent, n.SecondAgent()}}
	for i := range count {
		s.volumes = append(s.volumes, newVolume(n, fmt.Sprint("v", i), i%5))
	}
	for _, agent := range s.agents {
		agent.Start()
	}

	// A process that is killed cannot grow, so the second half spares it.
	early := []func(){s.killAgent, s.killAgent, s.killAgent, s.harmDisk, s.harmDisk, s.restartAPIServer}
	late := []func(){s.harmDisk, s.harmDisk, s.harmDisk, s.harmDisk, s.restartAPIServer}
	if long {
		early, late = append(early, s.restoreEtcd), append(late, s.restoreEtcd)
	}
	s.churn(length/2, early...)
	if long {
		s.restoreEtcd()
	}
	s.churn(length/10, s.harmDisk)
	before := s.drain()
	s.churn(length*2/5, late...)
	after := s.drain()

	t.Logf("%+v", s.tally)
	t.Logf("at rest before the last stretch %+v, and after it %+v", before, after)
	if s.Leaks+s.Losses+s.Stuck > 0 || s.Cycles < count {
		t.Errorf("want no leak, loss or stuck PV, and at least %d cycles", count)
	}
	if long && min(s.Pauses, s.Delays, s.Rescues, s.Replacements) == 0 {
		t.Error("want at least one pause, delay, rescue and replacement; give SOAK more time")
	}
	if after.Goroutines > before.Goroutines+10 || after.Descriptors > before.Descriptors+5 || after.ResidentMiB > before.ResidentMiB+15 {
		t.Error("the agent has grown")
	}
}

// churn keeps tenants and an admin busy, and does one harm every few seconds:
// the first of the list, and then any.
func (s *soak) churn(length time.Duration, harms ...func()) {
	next, harm := time.Now().Add(min(length/3, 5*time.Second)), harms[0]
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		s.pauseNowAndThen()
		s.turn(true)
		if time.Now().After(next) {
			harm()
			next, harm = time.Now().Add(rand.N(10*time.Second)), harms[rand.N(len(harms))]
		}
	}
}

func (s *soak) killAgent() {
	agent := s.agents[max(0, s.active())]
	agent.Signal(syscall.SIGKILL)
	s.healAll() // a process cannot end while a disk keeps its request
	agent.WaitExit()
	agent.Start()
	s.Kills++
}

// active is the index of the agent that holds the ledger, or -1.
func (s *soak) active() int {
	return slices.IndexFunc(s.agents, func(a *lab.Agent) bool {
		status, _ := a.Get("/ready/agent")
		return status == http.StatusOK
	})
}

func (s *soak) restartAPIServer() {
	s.Cluster.RestartAPIServer(s.t)
	s.APIRestarts++
}

func (s *soak) harmDisk() {
	faulty := slices.DeleteFunc(slices.Clone(s.volumes), func(v *volume) bool { return v.faulty == nil })
	v := faulty[rand.N(len(faulty))]
	faults := []disk.Fault{
		{FailReads: disk.Everywhere, FailWrites: disk.Everywhere},
		{HangReads: disk.Everywhere, HangWrites: disk.Everywhere},
		{DropWrites: disk.Range{Offset: disk.MiB + 128*disk.KiB, Length: 4 * disk.KiB}},
	}
	v.faulty.Set(faults[rand.N(len(faults))])
	v.healAt = time.Now().Add(rand.N(8 * time.Second))
	s.DiskFaults++
}

func (s *soak) healAll() {
	for _, v := range s.volumes {
		v.heal()
	}
}

type footprint struct{ Goroutines, Descriptors, ResidentMiB int }

// drain ends the faults and the claims. Every volume must then be offered again.
func (s *soak) drain() footprint {
	s.healAll()
	s.resume()
	waiting := len(s.volumes)
	for end := time.Now().Add(patience); waiting > 0 && time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		waiting = len(s.volumes) - s.turn(false)
	}
	if s.Stuck += waiting; waiting > 0 {
		for _, v := range s.volumes {
			if pv := s.Find(v.entry); pv == nil {
				s.t.Logf("%s is stuck in stage %d with no PV", v.entry, v.stage)
			} else if v.stage != vacant || !pv.Offered() {
				s.t.Logf("%s is stuck in stage %d with the claimRef %v: %s", v.entry, v.stage, pv.Get().Spec.ClaimRef, pv.Status())
			}
		}
		s.t.Fatalf("%d volumes are stuck: %+v", waiting, s.tally)
	}
	s.Until("an agent is at work", func() bool { return s.active() >= 0 })
	agent := s.agents[s.active()]
	// The least of many samples leaves out the probes that come and go.
	least := func(metric string) int {
		var samples []float64
		for range 10 {
			value, found := agent.Metric(metric)
			if !found {
				s.t.Fatalf("the agent has no metric %s", metric)
			}
			samples = append(samples, value)
			time.Sleep(30 * time.Millisecond)
		}
		return int(slices.Min(samples))
	}
	return footprint{least("go_goroutines"), least("process_open_fds"), least("process_resident_memory_bytes") >> 20}
}
