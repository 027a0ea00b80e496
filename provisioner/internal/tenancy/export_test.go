package tenancy

import "slices"

// Rows lists the rows of both tables.
func Rows() (names []Row) {
	for _, r := range slices.Concat(line, doors) {
		names = append(names, r.name)
	}
	return names
}

// Without takes a row out, until putBack is called.
func Without(name Row) (putBack func()) {
	wholeLine, allDoors := line, doors
	named := func(r row) bool { return r.name == name }
	line, doors = slices.DeleteFunc(slices.Clone(line), named), slices.DeleteFunc(slices.Clone(doors), named)
	return func() { line, doors = wholeLine, allDoors }
}
