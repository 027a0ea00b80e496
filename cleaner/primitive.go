package cleaner

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/diskwarden/diskwarden/cleaner/internal/stack"
	"github.com/diskwarden/diskwarden/cleaner/medium"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// primitive is one way to zero a device. Checkpoints and reports hold its name.
type primitive string

const (
	unmap       primitive = "Unmap"
	discard     primitive = "Discard"
	writeZeroes primitive = "WriteZeroes"
	// scrub writes zeros over whatever does not read as zeros.
	scrub primitive = "WriteUsed"
	write primitive = "Write"
)

// ladder lists the primitives that the settings allow, fastest first.
func (s Settings) ladder() []primitive {
	switch {
	case s.Method == MethodOverwrite:
		return []primitive{write}
	case s.Leaving: // many drives carry out a write-zeroes command by unmapping
		return []primitive{scrub, write}
	case s.Method == MethodZero:
		return []primitive{writeZeroes, write}
	case s.Method == MethodDiscard:
		return []primitive{discard, unmap, writeZeroes, scrub, write}
	case s.Verify == VerifyFull:
		return []primitive{unmap, discard, writeZeroes, scrub, write}
	default:
		// A device may ignore any part of a discard; only a full read shows it.
		return []primitive{unmap, writeZeroes, scrub, write}
	}
}

// ladderFor leaves out what the stack cannot be trusted with.
func (s Settings) ladderFor(t stack.Trust) []primitive {
	return slices.DeleteFunc(s.ladder(), func(p primitive) bool { return p.distrust(t) != "" || p == scrub && !t.Sparse })
}

// totalPasses includes the last one, which always writes zeros.
func (s Settings) totalPasses() int {
	if s.Method == MethodOverwrite {
		return s.Passes + 1
	}
	return s.Passes
}

// offeredBy reads what the device claims. It may still refuse the command.
func (p primitive) offeredBy(d *discovery.BlockDevice) bool {
	if d.Kind == discovery.KindPartition {
		d = d.Below[0]
	}
	discards := kernel.Number(d.SysDir, "queue/discard_max_bytes") > 0
	zeroes := kernel.Number(d.SysDir, "queue/write_zeroes_max_bytes") > 0
	return map[primitive]bool{unmap: discards && zeroes, discard: discards, writeZeroes: zeroes, scrub: true, write: true}[p]
}

// movesData is false where the device only changes its maps.
func (p primitive) movesData() bool { return p != unmap && p != discard }

// stride is one request's size. None can be interrupted, so each must be short.
func (p primitive) stride() int64 {
	return map[primitive]int64{unmap: 64 << 20, discard: 64 << 20, scrub: medium.Chunk, writeZeroes: 4 << 20, write: medium.Chunk}[p]
}

// apply leaves zeros, but for write, which leaves the pattern.
func (p primitive) apply(ctx context.Context, m medium.Medium, spans iter.Seq[medium.Span], pattern medium.Pattern) error {
	if !p.movesData() {
		m.Admit = nil
	}
	switch p {
	case unmap:
		return m.Unmap(ctx, spans)
	case discard:
		return m.Discard(ctx, spans)
	case writeZeroes:
		return m.ZeroOut(ctx, spans)
	case scrub:
		return m.Scrub(ctx, spans)
	case write:
		return m.Write(ctx, spans, pattern)
	}
	return errors.ErrUnsupported
}
