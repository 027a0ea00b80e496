package policy

import "slices"

// Redundancy is how a layer survives the failure of what is below it.
type Redundancy int

// The kinds of redundancy.
const (
	NoRedundancy Redundancy = iota
	// AnyPath is a multipath map, which needs one of its paths.
	AnyPath
	// Array is an md array, which can lose as many members as its margin.
	Array
)

// Layer is a disk, partition, map or array, with all that it is built on.
type Layer struct {
	Name       string
	Faults     []Fault
	Redundancy Redundancy
	// Margin is how many more members an array can lose, and Inactive names
	// those that it does without already.
	Margin   int
	Inactive []string
	Below    []Layer
}

// AllFaults carries the faults of the layers below up to l. A failure that a
// layer survives becomes a warning.
func (l Layer) AllFaults() []Fault {
	var below []Fault
	broken := 0
	for _, member := range l.Below {
		found := member.AllFaults()
		if slices.ContainsFunc(found, Disables) && !slices.Contains(l.Inactive, member.Name) {
			broken++
		}
		below = append(below, found...)
	}
	switch {
	case l.Redundancy == AnyPath && broken < len(l.Below):
		demote(below, "another path is left")
	case l.Redundancy == Array && broken <= max(l.Margin, 0) && !slices.ContainsFunc(l.Faults, Disables):
		demote(below, "the array does without it")
	}
	return slices.Concat(l.Faults, below)
}

// Disables reports whether a fault makes its device unfit for use.
func Disables(f Fault) bool { return f.State == Failed || f.State == Missing }

// demote turns failures into warnings, and says why.
func demote(faults []Fault, why string) {
	for i := range faults {
		if f := &faults[i]; Disables(*f) {
			f.State, f.Text = Degraded, f.Text+" ("+why+")"
		}
	}
}
