package cleaner

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/cleaner/internal/stack"
	"github.com/diskwarden/diskwarden/cleaner/methodlist"
	"github.com/diskwarden/diskwarden/discovery"
)

func trustIn(v discovery.Volume) stack.Trust { return stack.Judge(v.Stack, stack.Node{}) }

// ErrUnzeroedPool is the fault of a device that no check or wipe can prove clean: its
// tenant's first write to a block uncovers what another volume left in the rest of it.
var ErrUnzeroedPool = errors.New("is a thin volume whose pool does not zero new blocks")

// RequireZeroingPools gives ErrUnzeroedPool for a device on such a pool. A mounted
// filesystem shows no byte that was not written to it.
func RequireZeroingPools(v discovery.Volume) error {
	if v.Mount != nil || !slices.ContainsFunc(v.Stack, func(d *discovery.BlockDevice) bool { return d.Kind == discovery.KindMapper }) {
		return nil
	}
	if thin := trustIn(v).Unzeroed; thin != "" {
		return fmt.Errorf("%s %w", thin, ErrUnzeroedPool)
	}
	return nil
}

// distrust says why zeros that are read back after p would not show that the
// media were zeroed. It is empty if they would.
func (p primitive) distrust(t stack.Trust) string {
	switch p {
	case discard:
		return t.NoDiscard
	case unmap, writeZeroes:
		return t.NoOffload
	case scrub, write:
	}
	return ""
}

// distrust says why an earlier wipe of a device may have left its data on the
// media, given the layers that are below it now. It is empty if that wipe would
// be accepted today.
func distrust(v discovery.Volume, earlier Report) string {
	last := methodlist.Last(earlier.Method)
	switch p := primitive(last); {
	case v.Mount != nil, earlier.Level != LevelClear, p == write, slices.Contains(methods, Method(last)) && p != discard:
		return ""
	case p == unmap, p == writeZeroes:
		return p.distrust(trustIn(v))
	default: // a discard, or an External that may have made one
		return trustIn(v).NoDiscard
	}
}

// conclude lowers the report's level to what the stack allows. The stack is judged
// again, since a member may have left an array in mid-wipe.
func (j *job) conclude(report Report) Proof {
	volume := j.volume.Volume()
	remains := slices.Concat(j.trust.Remains, trustIn(volume).Remains)
	slices.Sort(remains)
	proof := Proof{report: report, identity: volume.Identity, remains: strings.Join(slices.Compact(remains), "; ")}
	if proof.remains != "" && report.Level == LevelClear {
		proof.report.Level = LevelZeroed
	}
	return proof
}
