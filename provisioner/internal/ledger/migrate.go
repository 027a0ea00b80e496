package ledger

import (
	"encoding/json"
	"os"
	"slices"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// This file has all that is known of formats 1 and 2.

// lastWipes lists the wipe records, newest first.
func (l *Ledger) lastWipes() []WipeRecord {
	records, _ := ReadWipes(l.dir) // a damaged one is as good as none
	slices.Reverse(records)
	return records
}

// wasContested reports whether a file says that its data may not be its tenant's alone.
func wasContested(path string) bool {
	var file struct {
		Data struct{ Tenant struct{ Contested bool } }
	}
	text, err := os.ReadFile(path)
	return err != nil || json.Unmarshal(text, &file) != nil || file.Data.Tenant.Contested
}

// migrated fills in what the file does not say of its volume's past.
func (r Record) migrated(wipes []WipeRecord, contested bool) Record {
	last := slices.IndexFunc(wipes, func(w WipeRecord) bool { return w.Identity.Matches(r.Identity) })
	r.HeldData = r.Tenant.UID != "" || r.Usage.HoldsData() || last >= 0
	// Nothing but a wipe makes a volume clean that has held data.
	r.Erased = r.Usage.Clean() && (r.HeldData || r.Retired != nil)
	if r.Erased && last >= 0 && r.Retired != nil {
		r.Sanitized = wipes[last].PVUID == r.Retired.PVUID && wipes[last].Account().Sanitized()
	}
	r.UncheckedWipe, r.Previous, r.PV = r.uncheckedWipe(wipes, last), r.Stamp, r.migratedLink()
	if !contested {
		r.Owner = r.Tenant.Name
	}
	return r
}

func (r Record) migratedLink() Link {
	link := r.PV
	// Format 1 has neither stamps nor claims.
	if r.Stamp == 0 && link.Claimed && r.Usage.HoldsData() {
		link.Claim = UnnamedClaim
	}
	// Format 2 names the claim in doubt only if it shuts that claim out.
	if doubt := link.Doubt; doubt.Set() && doubt.Claim == "" && link.Claim != "" {
		link.Doubt = marks.Doubt{Why: doubt.Why, Claim: link.Claim, Entitled: doubt.Why != "ClaimedWhileTainted"}
	}
	return link
}

// uncheckedWipe finds a wipe of format 1, which trusted a discard through any stack. One
// whose record may have been dropped is taken for a discard.
func (r Record) uncheckedWipe(wipes []WipeRecord, last int) cleaner.Report {
	switch {
	case r.Identity.IsFilesystem(), last >= 0 && wipes[last].StackChecked:
		return cleaner.Report{}
	case last >= 0:
		return wipes[last].Report
	case len(wipes) < KeptWipes, r.NewestPV == 0:
		return cleaner.Report{}
	}
	if oldest := wipes[len(wipes)-1]; oldest.StackChecked || r.NewestPV > oldest.Finished.Unix() {
		return cleaner.Report{}
	}
	return cleaner.Report{Method: string(cleaner.MethodDiscard), Level: cleaner.LevelClear}
}
