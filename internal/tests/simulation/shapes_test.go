package simulation

import (
	"fmt"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// Tasks and epochs take turns with two forms of one type, so the catalogues that
// a checkpoint merges differ, and each form reads what the other wrote.
type (
	oddForm struct {
		Odd  bool
		Mark int64
	}
	evenForm struct {
		Mark int64
		Even string
	}
)

const formMark = 1 << 40

func checkShapes(store *cairn.Store) error {
	if info := store.Info(); (int(info.Attempt.Epoch)+info.Task.Index)%2 == 1 {
		return checkForm(store, oddForm{Odd: true, Mark: formMark}, func(f oddForm) int64 { return f.Mark })
	}
	return checkForm(store, evenForm{Mark: formMark, Even: "even"}, func(f evenForm) int64 { return f.Mark })
}

func checkForm[F any](store *cairn.Store, own F, mark func(F) int64) error {
	list, err := state.NewSplitList(store, "forms", codec.Struct[F]())
	if err != nil {
		return err
	}
	forms, err := list.Get()
	for _, form := range forms {
		if mark(form) != formMark {
			return fmt.Errorf("%w: a value of the other form is read as %+v", errWrongState, form)
		}
	}
	if err != nil || len(forms) > 0 || store.Info().Finished {
		return err
	}
	return list.Append(own)
}
