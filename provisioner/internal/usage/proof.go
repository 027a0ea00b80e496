package usage

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
)

// Evidence is what a cleaner.Proof says.
type Evidence interface {
	Report() cleaner.Report
	Identity() discovery.Identity
	Remains() string
	Unchecked() string
}

// Proof is a finished wipe, in a form that the ledger can keep. It comes only
// from the cleaner's own proof, or from the ledger's file.
type Proof struct{ stored storedProof }

type storedProof struct {
	Report    cleaner.Report `json:"report"`
	Finished  time.Time      `json:"finished"`
	Thorough  bool           `json:"thorough,omitempty"`
	Residue   bool           `json:"residue,omitempty"`
	Remains   string         `json:"remains,omitempty"`
	Unchecked string         `json:"unchecked,omitempty"`
}

// traceless are the levels after which a device shows nothing of its last tenant.
var traceless = []cleaner.Level{cleaner.LevelZeroed, cleaner.LevelClear, cleaner.LevelKeyDestroyed, cleaner.LevelPurge}

// Prove accepts the cleaner's evidence if it is about the volume.
func Prove(evidence Evidence, volume discovery.Identity, thorough bool, finished time.Time) (Proof, error) {
	if evidence.Identity().IsZero() || !evidence.Identity().Matches(volume) {
		return Proof{}, discovery.ErrOtherVolume
	}
	report := evidence.Report()
	residue := !volume.IsFilesystem() && !slices.Contains(traceless, report.Level)
	return Proof{storedProof{Report: report, Finished: finished.UTC(), Thorough: thorough, Residue: residue, Remains: evidence.Remains(), Unchecked: evidence.Unchecked()}}, nil
}

// Valid is false for the zero Proof.
func (p Proof) Valid() bool { return !p.stored.Finished.IsZero() }

// Report tells what was done.
func (p Proof) Report() cleaner.Report { return p.stored.Report }

// Remains says where copies of the data may have stayed below the volume.
func (p Proof) Remains() string { return p.stored.Remains }

// Unchecked says which check the disk kept from being made.
func (p Proof) Unchecked() string { return p.stored.Unchecked }

// Finished is when the wipe ended.
func (p Proof) Finished() time.Time { return p.stored.Finished }

// Thorough says that the wipe is good enough to retire the disk on.
func (p Proof) Thorough() bool { return p.stored.Thorough }

// MarshalJSON gives the ledger's form.
func (p Proof) MarshalJSON() ([]byte, error) { return json.Marshal(p.stored) }

// UnmarshalJSON reads the ledger's form.
func (p *Proof) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &p.stored) }
