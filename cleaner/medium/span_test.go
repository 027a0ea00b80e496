package medium

import (
	"testing"

	"pgregory.net/rapid"
)

func TestChosenSpansAreAlignedApartAndLargeEnough(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := Medium{Block: rapid.SampledFrom([]int64{512, 4096, 65536}).Draw(t, "block")}
		m.Size = m.Block * rapid.Int64Range(1, 1<<37).Draw(t, "blocks")
		seed := rapid.String().Draw(t, "seed")
		labels, spread, tenth := m.Labels(), m.Spread(seed, 64), m.Tenth(seed)
		for _, spans := range []Spans{labels, spread, tenth, m.Union(labels, spread, tenth)} {
			var end int64
			for _, s := range spans {
				if s.Offset < end || s.Length <= 0 || s.End() > m.Size || s.Offset%m.Block != 0 || s.Length%m.Block != 0 {
					t.Fatalf("span %+v after byte %d", s, end)
				}
				end = s.End()
			}
		}
		if labels[0].Offset != 0 || labels[len(labels)-1].End() != m.Size || labels.Bytes() > 3*mib {
			t.Fatalf("labels %v miss an end, or are too large", labels)
		}
		if tenth.Bytes()*10 < m.Size || len(tenth) < 2000 && tenth.Bytes() != m.Size {
			t.Fatalf("%d samples cover %d bytes", len(tenth), tenth.Bytes())
		}
	})
}
