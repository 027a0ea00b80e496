package medium

import (
	"cmp"
	"crypto/sha256"
	"iter"
	"math/rand/v2"
	"slices"
)

const (
	page = 4 << 10
	mib  = 1 << 20
	gib  = 1 << 30
)

// Span is a range of bytes.
type Span struct{ Offset, Length int64 }

// End is the first offset after the span.
func (s Span) End() int64 { return s.Offset + s.Length }

// Spans is a list of ranges.
type Spans []Span

// All yields the spans.
func (spans Spans) All() iter.Seq[Span] { return slices.Values(spans) }

// Bytes is their total length.
func (spans Spans) Bytes() (n int64) {
	for _, s := range spans {
		n += s.Length
	}
	return n
}

// From gives the spans that start at or after offset.
func (spans Spans) From(offset int64) Spans {
	return slices.DeleteFunc(slices.Clone(spans), func(s Span) bool { return s.Offset < offset })
}

// Split cuts spans into pieces of at most size bytes.
func Split(spans iter.Seq[Span], size int64) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		for s := range spans {
			for at := s.Offset; at < s.End(); at += size {
				if !yield(Span{at, min(size, s.End()-at)}) {
					return
				}
			}
		}
	}
}

// Union gives the whole blocks of the medium that any of the spans touch, in
// order and each once.
func (m Medium) Union(lists ...Spans) Spans {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b Span) int { return cmp.Compare(a.Offset, b.Offset) })
	var union Spans
	for _, s := range all {
		start := max(s.Offset, 0) / m.Block * m.Block
		end := min((s.End()+m.Block-1)/m.Block*m.Block, m.Size)
		switch last := len(union) - 1; {
		case s.Length <= 0 || start >= end:
		case last >= 0 && start <= union[last].End():
			union[last].Length = max(end, union[last].End()) - union[last].Offset
		default:
			union = append(union, Span{start, end - start})
		}
	}
	return union
}

// Whole is every byte.
func (m Medium) Whole() Spans { return Spans{{0, m.Size}} }

// Labels is where partition tables, filesystems, RAID and volume managers
// keep the signatures by which they are recognised.
func (m Medium) Labels() Spans {
	const label = 64 << 10
	spans := Spans{
		{0, mib + label}, {m.Size - mib, mib},
		{2 * mib, label}, {4 * mib, label}, // second LUKS2 headers
		{64 * mib, label}, {256 * gib, label}, // btrfs mirrors
		{gib, label}, {10 * gib, label}, {100 * gib, label}, {1000 * gib, label}, // Ceph BlueStore
	}
	return m.Union(spans)
}

// Spread is one page at a place that depends on seed in each of n equal
// sections. A medium of few pages gives fewer.
func (m Medium) Spread(seed string, n int64) Spans {
	random, unit := seeded(seed), max(m.Block, page)
	units := (m.Size + unit - 1) / unit
	n = min(n, units)
	spans := make(Spans, n)
	for i := range n {
		first, end := i*units/n, (i+1)*units/n
		at := (first + random.Int64N(end-first)) * unit
		spans[i] = Span{at, min(unit, m.Size-at)}
	}
	return spans
}

// Tenth is at least a tenth of the medium: in each half of each of 1,000
// sections, one run at a place that depends on seed.
func (m Medium) Tenth(seed string) Spans {
	const halves = 2 * 1000
	random, blocks := seeded(seed), m.Size/m.Block
	if blocks < halves {
		return m.Whole()
	}
	spans := make(Spans, halves)
	for i := range int64(halves) {
		first, end := i*blocks/halves, (i+1)*blocks/halves
		length := (end - first + 9) / 10
		spans[i] = Span{(first + random.Int64N(end-first-length+1)) * m.Block, length * m.Block}
	}
	return spans
}

func seeded(seed string) *rand.Rand { return rand.New(rand.NewChaCha8(sha256.Sum256([]byte(seed)))) }
