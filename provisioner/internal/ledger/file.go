package ledger

import "github.com/diskwarden/diskwarden/provisioner/internal/statefile"

// Format is the newest version of a file in the state directory. Only the files of
// volumes have it: the others have not changed since format 1.
const Format = 3

// ErrNewerFormat means that a later release wrote the ledger.
var ErrNewerFormat = statefile.ErrNewerFormat

var errDamaged = statefile.ErrDamaged

// document is what the ledger stores.
type document interface {
	Record | diskRecord | WipeRecord | outgoing
	format() int
}

func (Record) format() int     { return Format }
func (diskRecord) format() int { return 1 }
func (WipeRecord) format() int { return 1 }

func encode[D document](data D) []byte { return statefile.Encode(data.format(), data) }

func decode[D document](text []byte) (statefile.Envelope[D], error) {
	return statefile.Decode[D](text, Format)
}

func readEnvelope[D document](path string) (statefile.Envelope[D], error) {
	return statefile.Read[D](path, Format)
}

func readFile[D document](path string) (data D, err error) {
	file, err := readEnvelope[D](path)
	if err != nil {
		return data, err
	}
	return *file.Data, nil
}

func jsonFiles(dir string) ([]string, error) { return statefile.List(dir) }

// WriteFunc stores a file so that a crash leaves the old text or the new.
type WriteFunc func(path string, text []byte) error

// WriteDurably is the WriteFunc of a real node.
func WriteDurably(path string, text []byte) error { return statefile.Write(path, text) }
