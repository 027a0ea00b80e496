package tenancy

import "slices"

// Rows lists the rows of both tables.
func Rows() (names []Row) {
	for _, r := range slices.Concat(line, handovers) {
		names = append(names, r.name)
	}
	return names
}

// Without takes a row out, until putBack is called.
func Without(name Row) (putBack func()) {
	wholeLine, allHandovers := line, handovers
	named := func(r row) bool { return r.name == name }
	line, handovers = slices.DeleteFunc(slices.Clone(line), named), slices.DeleteFunc(slices.Clone(handovers), named)
	return func() { line, handovers = wholeLine, allHandovers }
}
