package health

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// harms are things that happen to the disk sda, and are never undone.
var harms = []struct {
	name string
	do   func(n *node)
}{
	{"its reads fail", func(n *node) { n.fails("sda", unix.EIO) }},
	{"it cannot be opened", func(n *node) { n.with("sda", func(s *script) { s.openErr = unix.ENXIO }) }},
	{"its reads hang", func(n *node) {
		gate, _ := n.gate()
		n.with("sda", func(s *script) { s.hang = gate })
	}},
	{"it predicts its failure", func(n *node) { n.reports("sda", &fact.Report{Verdict: fact.Failing}) }},
	{"SMART fails", func(n *node) { n.with("sda", func(s *script) { s.reportErr = errors.New("aborted") }) }},
	{"SMART hangs", func(n *node) {
		gate, _ := n.gate()
		n.with("sda", func(s *script) { s.hangSMART = gate })
	}},
	{"it goes offline", func(n *node) { n.set("sda", "device/state", "offline") }},
	{"its state cannot be read", func(n *node) {
		n.set("sda", "device/state", "")
		n.with("sda", func(s *script) { s.openErr = unix.ENXIO })
	}},
	{"it loses its size", func(n *node) {
		n.set("sda", "size", "0")
		n.fails("sda", unix.ENOMEDIUM)
	}},
	{"its filesystem shuts down", func(n *node) { n.logOf("sda", xfsShutdown) }},
	{"the kernel's log is overwritten, and the agent restarts", func(n *node) {
		n.stop()
		n.loseKernelLog()
		n.start(Claimed, "sda")
	}},
}

func TestVerdictNeverImprovesWhileADiskGetsWorse(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onNode(t, func(t *testing.T, n *node) {
				random := rand.New(rand.NewPCG(seed, 0))
				n.cfg.QuietPeriod, n.cfg.SMARTInterval = 3*interval, 2*interval
				n.disk("sda", "A")
				n.mount("xfs", "sda")
				n.reports("sda", hardDisk(counts{fact.Reallocated: random.Int64N(2)}))
				n.start(Claimed, "sda")
				worst, story := Healthy, []string{}
				for range 6 {
					harm := harms[random.IntN(len(harms))]
					harm.do(n)
					story = append(story, harm.name)
					for range 1 + random.IntN(8) {
						n.pass(interval + time.Second)
						switch v := n.Verdict("sda"); {
						case !v.Probed: // the PV keeps its label meanwhile
						case policy.CompareStates(v.State, worst) < 0:
							t.Fatalf("%s became %+v after %q", worst, v, story)
						default:
							worst = v.State
						}
					}
				}
			})
		})
	}
}
