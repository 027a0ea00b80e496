package transfer

import "github.com/cespare/xxhash/v2"

// page is the unit of a digest, and the least that is written to a spare.
const page = 4 << 10

// digest sums pages by content and place. Parts can be added in any order, and
// zeros add nothing, so holes need not be read. It catches faults, not forgery.
type digest uint64

var blankPage = xxhash.Sum64(make([]byte, page))

// digestOf takes data that starts at a page. A short last page counts as if zeros followed.
func digestOf(data []byte, at int64) (sum digest) {
	for place := uint64(at/page)*2 + 1; len(data) > 0; data, place = data[page:], place+2 {
		if len(data) < page {
			var padded [page]byte
			copy(padded[:], data)
			data = padded[:]
		}
		sum += digest((xxhash.Sum64(data[:page]) ^ blankPage) * place)
	}
	return sum
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
