package stack

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
)

const sectorSize = 512

// Target is one line of a device-mapper table.
type Target struct {
	Type string
	// Words follow the kernel's Documentation/admin-guide/device-mapper.
	Words []string
}

func (t Target) word(i int) string {
	if i < 0 || i >= len(t.Words) {
		return ""
	}
	return t.Words[i]
}

func (t Target) number(i int) int64 {
	n, _ := strconv.ParseInt(t.word(i), 10, 64) // 0 is the cautious value of each
	return n
}

// thinVolume holds sizes in bytes.
type thinVolume struct {
	unmapped, poolFree int64
	// poolZeroes says that the pool zeroes a block before it hands it out.
	poolZeroes bool
	// origin is set if what is not mapped is read from an external origin.
	origin bool
}

// describeMap gives the worst of a map's targets.
func describeMap(d *discovery.BlockDevice, p Prober) layer {
	targets, err := p.Targets(d, Status)
	if err != nil {
		return unknown(fmt.Sprintf("a device-mapper map whose table cannot be read (%v)", err))
	}
	if len(targets) == 0 {
		return unknown("a device-mapper map with no table")
	}
	worst := layer{direct: true}
	for _, target := range targets {
		l := describeTarget(d, target, p)
		worst = layer{
			direct: worst.direct && l.direct, name: cmp.Or(worst.name, l.name), remains: cmp.Or(worst.remains, l.remains), thin: cmp.Or(worst.thin, l.thin),
		}
	}
	if worst.thin != nil && len(targets) > 1 {
		worst.thin.poolZeroes = false // not all of the map is in that pool
	}
	return worst
}

func describeTarget(d *discovery.BlockDevice, t Target, p Prober) layer {
	allAlive := func(health string) bool { return health != "" && strings.Trim(health, "A") == "" }
	switch t.Type {
	case "linear", "striped", "multipath":
		return layer{direct: true}
	case "crypt":
		return layer{name: "encrypted"}
	case "raid": // level, count, health, sync ratio, action, mismatches, offset, journal
		return redundant(t.word(0), allAlive(t.word(2)), !slices.Contains([]string{"", "-"}, t.word(7)))
	case "mirror": // count, each leg, sync ratio, 1, health
		return redundant("mirror", allAlive(t.word(int(t.number(0))+3)), false)
	case "thin":
		return describeThin(d, t, p)
	case "thin-pool":
		return layer{name: "a thin pool"}
	case "snapshot", "snapshot-origin", "snapshot-merge":
		return layer{name: "a snapshot or its origin", remains: "is a snapshot or its origin, and the other of the two keeps the old blocks"}
	case "cache", "writecache":
		return cache
	default:
		return unknown(fmt.Sprintf("a device-mapper map of type %q", discovery.Printable(t.Type)))
	}
}

// describeThin takes a pool that it cannot read for one that is full and does not zero.
func describeThin(d *discovery.BlockDevice, status Target, p Prober) layer {
	thin := &thinVolume{unmapped: d.Size - status.number(0)*sectorSize, origin: len(d.Below) > 1}
	for _, pool := range d.Below {
		state, _ := p.Targets(pool, Status)
		if len(state) != 1 || state[0].Type != "thin-pool" {
			continue
		}
		table, _ := p.Targets(pool, Table)
		var used, total int64
		if _, err := fmt.Sscanf(state[0].word(2), "%d/%d", &used, &total); err == nil && len(table) == 1 {
			thin.poolFree = (total - used) * table[0].number(2) * sectorSize
			thin.poolZeroes = !slices.Contains(table[0].Words, "skip_block_zeroing")
		}
	}
	remains := "is a thin volume: its pool keeps the blocks that were discarded before the wipe, or that a snapshot shares"
	if !thin.poolZeroes {
		remains += ", and hands blocks out again without zeroing them"
	}
	if thin.origin {
		remains += ", and its external origin is not written"
	}
	return layer{name: "a thin volume", remains: remains, thin: thin}
}
