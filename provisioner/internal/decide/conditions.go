package decide

// This file has the table's conditions that belong to no one topic.

func always(*situation) bool { return true }

func isUnconfigured(s *situation) bool { return s.Class == nil }
func isUnseen(s *situation) bool       { return !s.here() || s.Class == nil }
func isUnprobed(s *situation) bool     { return s.here() && !s.Verdict.Probed }

// staysRetired holds unless an admin has asked for the whole disk to be erased, which takes a PV.
func staysRetired(s *situation) bool { return s.retired() && !s.Record.ToErase }

// isDisowned reports whether the volume's last PV still exists, though this agent may
// not manage it.
func isDisowned(s *situation) bool { return s.Record.PV.UID != "" }

func firstLookPending(s *situation) bool {
	if wipeRunning(s) {
		return false
	}
	unscanned := s.Class != nil && s.Volume.PathState == NotYetSeen
	return unscanned || isUnprobed(s)
}

// ledgerBroken reports whether a ledger that cannot be written holds this volume up. A
// PV that is offered, and needs no change, stays on offer.
func ledgerBroken(s *situation) bool {
	switch {
	case s.LedgerFault == "":
		return false
	case s.PV == nil:
		return true
	case s.released(), s.deleted(), s.hasApproval():
		return true
	default:
		return s.showsTaint() || isTainted(s)
	}
}
