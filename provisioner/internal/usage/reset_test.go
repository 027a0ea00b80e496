package usage

import (
	"cmp"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
)

func TestEveryStateAgainstEveryReshaping(t *testing.T) {
	prove := func(level cleaner.Level) Proof {
		proof, err := Prove(evidence{level, disk}, disk, false, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		return proof
	}
	zeros, labels := prove(cleaner.LevelZeroed), prove(cleaner.LevelSignatures)
	for _, c := range []struct {
		how                   Reshaping
		proof                 Proof
		clean, residue, other State
	}{
		{Carved, Proof{}, Clean, Unconfirmed, Used},
		{Carved, zeros, Clean, Unconfirmed, Used},
		{Keyed, Proof{}, Clean, Clean, Used},
		{Blanked, Proof{}, Used, Used, Used},
		{Blanked, zeros, Clean, Clean, Used},
		{Blanked, labels, Residue, Residue, Used},
		{FoundBlank, Proof{}, Unconfirmed, Unconfirmed, Unconfirmed},
		{Abandoned, zeros, Used, Used, Used},
		{"unheard of", zeros, Used, Used, Used},
	} {
		for before := range table {
			want := cmp.Or(map[State]State{Clean: c.clean, Residue: c.residue}[before], c.other)
			if got := Reset(before, c.how, c.proof); !got.Is(want) || got.NeverOffered() {
				t.Errorf("%s, %s to level %q: got %+v, want %s", before, c.how, c.proof.Report().Level, got, want)
			}
		}
		if got := Reset("Spotless", c.how, c.proof); !got.Is(Used) {
			t.Errorf("an unknown state, %s: got %+v", c.how, got)
		}
	}
}
