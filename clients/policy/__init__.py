"""What a party agrees to, and its account of what it has done."""
