package medium

import (
	"math/bits"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/procfs"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

const (
	// fullBudget lets two transfers run with whole chunks, and keeps the agent
	// within the 64 MiB that its chart requests.
	fullBudget = 2 * inFlight * Chunk
	// leastPiece is a multiple of every logical block size.
	leastPiece = 64 << 10
)

// transfers counts the calls of each that are under way. They share the budget
// by using smaller buffers, never by waiting: a hung disk must hold no other.
var transfers atomic.Int64

// budget is the memory that the buffers of all transfers should take together.
var budget = sync.OnceValue(func() int64 { return budgetUnder("/proc", "/sys/fs/cgroup") })

// budgetUnder gives the buffers at most an eighth of the tightest memory limit
// on this process.
func budgetUnder(proc, cgroups string) int64 {
	budget := int64(fullBudget)
	for _, group := range ownCgroups(proc) {
		root, file := cgroups, "memory.max"
		if slices.Contains(group.Controllers, "memory") {
			root, file = cgroups+"/memory", "memory.limit_in_bytes"
		} else if group.HierarchyID != 0 {
			continue
		}
		// A container may be shown its own group as the root.
		for dir, last := path.Clean("/"+group.Path), ""; dir != last; dir, last = path.Dir(dir), dir {
			if limit := kernel.Number(root+dir, file); limit > 0 {
				budget = min(budget, limit/8)
			}
		}
	}
	return budget
}

// ownCgroups gives nothing where procfs does not tell.
func ownCgroups(proc string) []procfs.Cgroup {
	fs, err := procfs.NewFS(proc)
	if err != nil {
		return nil
	}
	self, err := fs.Self()
	if err != nil {
		return nil
	}
	groups, _ := self.Cgroups()
	return groups
}

// pieceSize is one request's share of the budget, as a power of two.
func pieceSize(budget, transfers int64) int {
	share := min(max(budget/(transfers*inFlight), leastPiece), Chunk)
	return 1 << (bits.Len64(uint64(share)) - 1)
}

// buffer is the memory of one request in flight.
type buffer struct {
	bulk    bool
	memory  []byte
	release func()
}

// share gives the memory, mapped anew if its share has changed.
func (b *buffer) share() (_ []byte, err error) {
	if size := pieceSize(budget(), transfers.Load()); size != len(b.memory) {
		b.free()
		b.memory, b.release, err = Buffers(size, b.bulk && size == hugePage)
	}
	return b.memory, err
}

func (b *buffer) free() {
	if b.release != nil {
		b.release()
	}
}
