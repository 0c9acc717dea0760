package controltable

import (
	"fmt"
	"slices"
	"strings"
)

func checkSubjectColumn(path string) error {
	if slices.Contains(strings.Split(strings.TrimSpace(path), "."), "") {
		return fmt.Errorf("want a column of the source, such as buyer_id, or buyer.id for a nested field; got %q", path)
	}
	return nil
}
