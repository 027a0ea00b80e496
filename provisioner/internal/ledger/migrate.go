package ledger

import "slices"

// lastWipes lists the wipe records, newest first.
func (l *Ledger) lastWipes() []WipeRecord {
	records, _ := ReadWipes(l.dir) // a damaged one is as good as none
	slices.Reverse(records)
	return records
}

// migrated fills in what formats 1 and 2 do not say of a volume's past.
func (r Record) migrated(wipes []WipeRecord) Record {
	last := slices.IndexFunc(wipes, func(w WipeRecord) bool { return w.Identity.Matches(r.Identity) })
	r.HeldData = r.Tenant.UID != "" || r.Usage.HoldsData() || last >= 0
	// Nothing but a wipe makes a volume clean that has held data.
	r.Erased = r.Usage.Clean() && (r.HeldData || r.Retired != nil)
	if r.Erased && last >= 0 && r.Retired != nil {
		r.Sanitized = wipes[last].PVUID == r.Retired.PVUID && wipes[last].Account().Sanitized()
	}
	return r
}
