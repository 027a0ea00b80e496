package drive

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

var errNoJSON = errors.New("there is no JSON in it; it should be the output of smartctl --json, version 7.0 or later")

// SplitSmartctl finds the reports in a file: one after the other, or in an array.
// Text between them is skipped, since some versions of smartctl print some. A
// report that is damaged is an error, for it may be that of a failing drive.
func SplitSmartctl(text []byte) ([][]byte, error) {
	var reports [][]byte
	inArray := false
	for {
		start := bytes.IndexByte(text, '{')
		between := text
		if start >= 0 {
			between = text[:start]
		}
		between = bytes.TrimSpace(between)
		staysOpen := inArray && !bytes.Contains(between, []byte("]"))
		opens := start >= 0 && bytes.HasSuffix(between, []byte("["))
		inArray = staysOpen || opens
		switch {
		case start >= 0:
		case len(reports) == 0:
			return nil, errNoJSON
		case inArray:
			return nil, fmt.Errorf("the array is cut short after report %d", len(reports))
		default:
			return reports, nil
		}
		var report json.RawMessage
		if err := json.NewDecoder(bytes.NewReader(text[start:])).Decode(&report); err != nil {
			return nil, fmt.Errorf("report %d is not the output of smartctl --json: %s", len(reports)+1, clip(err.Error()))
		}
		reports, text = append(reports, text[start:start+len(report)]), text[start+len(report):]
	}
}
