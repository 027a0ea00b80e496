package usage

// Reshaping is what the agent does to bytes when it builds a layout or takes one apart.
// It gives them another meaning, so their usage follows from that of what they were
// before, and not from an old record of the new volume.
type Reshaping string

// The reshapings.
const (
	// Carved: an array or a partition was made, and its bytes were left as they were.
	Carved Reshaping = "carved"
	// Keyed: a volume got a new key, under which nothing has been written.
	Keyed Reshaping = "keyed"
	// Blanked: the labels on it were erased. It counts only with a Proof.
	Blanked Reshaping = "blanked"
	// FoundBlank: a layout's disk has lost its label, and begins with zeros.
	FoundBlank Reshaping = "found blank"
	// Abandoned: a disk has left its layout as it is.
	Abandoned Reshaping = "abandoned"
)

// resets lists, for each state that the bytes were in, the reshapings that do not lead to Used.
var resets = map[State]map[Reshaping]State{
	Clean:        {Carved: Clean, Keyed: Clean, Blanked: Clean, FoundBlank: Unconfirmed},
	Residue:      {Carved: Unconfirmed, Keyed: Clean, Blanked: Clean, FoundBlank: Unconfirmed},
	Unconfirmed:  {FoundBlank: Unconfirmed},
	Accepted:     {FoundBlank: Unconfirmed},
	Used:         {FoundBlank: Unconfirmed},
	PartlyWiped:  {FoundBlank: Unconfirmed},
	PartlyCopied: {FoundBlank: Unconfirmed},
}

// Reset is the usage of bytes that were in a state before they were reshaped. They never
// count as new to the node.
func Reset(before State, how Reshaping, proof Proof) Usage {
	next, listed := resets[before][how]
	switch {
	case !listed, how == Blanked && !proof.Valid():
		next = Used
	case how == Blanked && proof.stored.Residue:
		next = Residue
	}
	return Usage{state: next}
}
