"""`rechain doctor`: say what is wrong with switches and members, and how to mend it. It changes nothing."""
