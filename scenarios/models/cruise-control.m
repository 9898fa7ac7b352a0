% The parameters of cruise-control.mdl.
MIN_SPEED = 30;  % km/h
KP = 2;
KI = 5;
fault = false;
